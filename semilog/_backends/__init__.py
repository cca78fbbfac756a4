"""The ways in which a problem can be held."""
