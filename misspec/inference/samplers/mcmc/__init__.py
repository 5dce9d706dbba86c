"""Markov chain samplers."""
