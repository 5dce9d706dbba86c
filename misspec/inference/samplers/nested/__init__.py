"""The fast path for hierarchical models.

Given its few scales, a hierarchy is nearly normal, and its groups are independent given what they share. So
that normal is fitted on a grid of the scales, and interpolated to make a proposal for importance sampling.
"""
