"""The machinery of a run: batches, workers, rows and the store."""
