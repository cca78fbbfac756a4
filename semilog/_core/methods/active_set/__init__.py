"""Newton's method with a dense factor."""
