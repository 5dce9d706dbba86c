"""What comes of a fit: its draws or its failure, its derivatives, and its ArviZ object."""
