"""Exact inference for estimates that were selected for significance."""
