"""Studies of a model itself: its calibration and its pseudo-true values."""
