"""`fit` and `stress`."""
