"""Whole analyses of real data. Each is the Python twin of a command."""
