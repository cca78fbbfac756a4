"""Dense, sparse and operator matrices, and their products."""
