"""What `fit` returns: the fitted models, their estimates and checks, the report and the workbook."""
