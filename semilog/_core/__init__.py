"""The compiled modules, whose sources are under src/."""
