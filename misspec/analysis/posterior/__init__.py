"""Summaries and sets of one-dimensional posteriors, and comparing models."""
