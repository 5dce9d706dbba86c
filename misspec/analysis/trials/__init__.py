"""A design's operating characteristics."""
