"""The default solve, checks included, beside the fastest public route to the same loss."""

import numpy as np
import peers
import pytest
from families import FAMILIES

import semilog

SAMPLED = 10  # peers solve this many columns of a 2-D y, and their time is scaled up


@pytest.mark.parametrize("family", FAMILIES)
def test_race(contest, rng, size, family):
    X, y = FAMILIES[family](rng, size)
    result = contest.time(lambda: semilog.solve(X, y))
    assert np.all(result.converged)
    assert np.all(result.theta >= 0)

    columns, thetas = np.atleast_2d(y.T), np.atleast_2d(result.theta.T)
    contest.race(
        [peers.Objective(X, column.copy()) for column in columns[:SAMPLED]],
        thetas[:SAMPLED],
        peers.applicable(X),
        factor=len(columns),
        note=f"{X.shape[0]} x {X.shape[1]}, {np.mean(result.n_iter):.0f} iterations",
    )
