"""The terms, their sum and the feasible set."""
