"""The built-in studies. They use only what any user can."""
