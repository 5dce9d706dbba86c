"""Survival families, their priors and curves, and the factory that fits them."""
