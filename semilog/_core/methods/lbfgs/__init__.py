"""Matrix-free steps."""
