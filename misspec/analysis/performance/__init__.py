"""Scoring a table of estimates."""
