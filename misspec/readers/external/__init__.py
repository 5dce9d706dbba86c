"""Evidence from outside a trial's own table: life tables, registries' counts and published curves."""
