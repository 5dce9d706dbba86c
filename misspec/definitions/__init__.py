"""What the models and the analyses must agree on, stated once and without PyMC."""
