"""Other forms of a model's graph, with the same posterior and an easier shape."""
