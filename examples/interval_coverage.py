"""How often 95% intervals cover, by simulation. It prints the table in docs/uncertainty.rst."""

import numpy as np
from scipy.special import wrightomega

import semilog
from semilog import stats

THETA = np.array([1.0, 2.0, 3.0])
SIGMA = 0.05
#: The loss that is fitted and the concentration of its error model; None is lognormal noise.
MODELS = [("semilog", 1), ("semilog", 200), ("modified", 1), ("modified", 200), ("semilog", None)]


def coverage(loss, kappa, n_rows, replicates=10_000, methods=("hc3",)):
    """Return each method's share of intervals that cover, for each coefficient.

    The method "prediction" gives the share of new observations inside their intervals.
    """
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(n_rows + 3, 3))
    if kappa is None:
        y = (X @ THETA)[:, None] * rng.lognormal(0, SIGMA, (len(X), replicates))
        target = THETA * np.exp(-(SIGMA**2) / 2) / wrightomega(1 + SIGMA**2 / 2)  # the fit's limit
    else:
        c = 1 if loss == "semilog" else 2
        y = stats.simulate(X, THETA, c=c, kappa=kappa, replicates=replicates, rng=rng)
        target = THETA
    problem = semilog.Problem(X[:n_rows], y[:n_rows], loss=loss)
    result = problem.solve()
    shares = []
    for method in methods:
        if method == "prediction":
            truth = y[n_rows:]
            intervals = stats.infer(problem, result).prediction_interval(X[n_rows:])
        else:
            truth = target[:, None]
            intervals = stats.infer(
                problem, result, method=method, n_resamples=399, rng=rng
            ).conf_int()
        shares.append(((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])).mean(axis=1))
    return shares


if __name__ == "__main__":
    print(f"{'Errors':21}{'N':5}{'HC3':11}{'Fisher':11}{'Prediction':12}Bootstrap")
    for n_rows in 200, 30:
        for loss, kappa in MODELS:
            shares = coverage(loss, kappa, n_rows, methods=("hc3", "fisher", "prediction"))
            shares += coverage(loss, kappa, n_rows, replicates=500, methods=("bootstrap",))
            hc3, fisher, new = (f"{100 * s.min():.1f}–{100 * s.max():.1f}" for s in shares[:3])
            errors = f"{loss}, κ = {kappa}" if kappa else "lognormal, 5%"
            print(f"{errors:21}{n_rows:<5}{hc3:11}{fisher:11}{new:12}{100 * shares[3].mean():.0f}")
