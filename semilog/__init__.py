"""Positive inverse problems by least rectangles."""
