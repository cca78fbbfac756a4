"""Ways to propose a step."""
