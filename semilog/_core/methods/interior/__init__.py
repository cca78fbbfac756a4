"""The interior method."""
