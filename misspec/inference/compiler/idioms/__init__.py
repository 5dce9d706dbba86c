"""The many ways in which people write a model, each brought to the one form that the compiler takes."""
