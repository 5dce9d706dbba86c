"""What a result means: credible sets, performance measures, diagnostics, figures and reports."""
