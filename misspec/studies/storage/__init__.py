"""A study's folder, and making sure that it holds only rows that a fresh run would give."""
