"""`correct`."""
