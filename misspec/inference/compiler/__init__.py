"""From a user's factory to a log density that is compiled once and evaluated in batches."""
