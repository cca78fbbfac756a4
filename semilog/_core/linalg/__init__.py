"""Dense and banded factors, and orthogonal transformations."""
