"""What a study compares: PyMC models, plain functions, repairs and composites."""
