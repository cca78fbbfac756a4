"""Checking what users pass, and turning it into what the core reads."""
