"""The loop, and what it decides by."""
