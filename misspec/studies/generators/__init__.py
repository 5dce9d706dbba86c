"""Known truths to simulate from."""
