"""Back ends: expressions of (point, data), compiled to run on many points of many data sets."""
