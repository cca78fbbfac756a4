"""How often 95% intervals cover, by simulation. It prints the tables in docs/uncertainty.rst."""

import numpy as np
from scipy.special import wrightomega

import semilog
from semilog import stats

THETA = np.array([1.0, 2.0, 3.0])
SIGMA = 0.05
#: The loss that is fitted and the concentration of its error model; None is lognormal noise.
MODELS = [("semilog", 1), ("semilog", 200), ("modified", 1), ("modified", 200), ("semilog", None)]


def bells(n_rows, centres, width):
    return np.exp(-0.5 * ((np.linspace(0, 1, n_rows)[:, None] - centres) / width) ** 2)


PEAKS = np.c_[np.ones(400), bells(400, np.linspace(0.03, 0.97, 30), 0.008)]
PRESENT = np.bincount([0, 8, 20], [1, 3, 2], 31)  # a background, and 2 of the 30 peaks
MIXTURE = np.random.default_rng(1).uniform(size=(400, 20)) + np.eye(1, 20)
FIRST, SECOND = np.eye(20)[:2]
BLUR = bells(8, np.linspace(0, 1, 8), 0.09)
BLUR /= BLUR.sum(axis=0)
LINES = np.array([30, 90, 0, 0, 60, 3, 0, 27])
#: X, the true theta, the loss, the concentration of its error model, and options for the fit.
HARD = {
    "Peaks, κ = 200": (PEAKS, PRESENT, "semilog", 200, {}),
    "Peaks, κ = 1": (PEAKS, PRESENT, "semilog", 1, {}),
    "Peaks, squared": (PEAKS, PRESENT, "squared", 200, {}),
    "Peaks, 100 counts a row": (PEAKS, 100 * PRESENT, "poisson", 1, {}),
    "Peaks, 0.3 counts a row": (PEAKS, 0.3 * PRESENT, "poisson", 1, {}),
    "Mixture, 19 absent": (MIXTURE, FIRST, "semilog", 200, {}),
    "Mixture, 19 near 0": (MIXTURE, np.maximum(FIRST, 0.01), "squared", 200, {}),
    "Mixture, 19 at upper": (MIXTURE, 0.1 - 0.05 * FIRST, "semilog", 200, {"upper": 0.1}),
    "Mixture, 18 absent, total": (MIXTURE, (FIRST + SECOND) / 2, "semilog", 200, {"total": 1}),
    "Square blur, 210 counts": (BLUR, LINES, "poisson", 1, {}),
    "Square blur, 7 counts": (BLUR, LINES / 30, "poisson", 1, {}),
    "Square blur, with offset": (BLUR, LINES / 3, "poisson", 1, {"offset": 2}),
}


def share_inside(intervals, truth):
    return ((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])).mean(axis=1)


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
        shares.append(share_inside(intervals, truth))
    return shares


def hard_coverage(design, method, replicates=2000, n_resamples=99):
    """Return the lowest coverage among the coefficients, among some sums, and of new rows."""
    X, theta, loss, kappa, options = HARD[design]
    rng, n_rows = np.random.default_rng(0), len(X)
    new = X[np.linspace(0, n_rows - 1, 4, dtype=int)]
    mean = np.tile(np.r_[X, new] @ theta + options.get("offset", 0), (replicates, 1)).T
    if loss == "semilog":
        y = mean * stats.semilog_error.rvs(1, kappa, size=mean.shape, random_state=rng)
    else:
        y = rng.poisson(mean) if loss == "poisson" else rng.normal(mean, (2 * kappa) ** -0.5)
    problem = semilog.Problem(X, y[:n_rows], loss=loss, **options)
    found = stats.infer(problem, problem.solve(), method=method, n_resamples=n_resamples, rng=rng)
    sums = np.r_[new, [theta == theta.min()]]  # the last adds up all the smallest coefficients
    return (
        share_inside(found.conf_int(), theta[:, None]).min(),
        share_inside(found.fitted_interval(sums, offset=0), (sums @ theta)[:, None]).min(),
        share_inside(found.prediction_interval(new), y[n_rows:]).min(),
    )


if __name__ == "__main__":
    print(f"{'Errors':21}{'N':5}{'HC3':11}{'Fisher':11}{'Prediction':12}Bootstrap")
    for n_rows in 200, 30:
        for loss, kappa in MODELS:
            shares = coverage(loss, kappa, n_rows, methods=("hc3", "fisher", "prediction"))
            shares += coverage(loss, kappa, n_rows, replicates=500, methods=("bootstrap",))
            hc3, fisher, new = (f"{100 * s.min():.1f}–{100 * s.max():.1f}" for s in shares[:3])
            errors = f"{loss}, κ = {kappa}" if kappa else "lognormal, 5%"
            print(f"{errors:21}{n_rows:<5}{hc3:11}{fisher:11}{new:12}{100 * shares[3].mean():.0f}")

    print(f"\n{'Design':27}{'HC3':6}{'Fisher':8}{'Bootstrap':11}{'Sums':6}Prediction")
    for design in HARD:
        shares = [hard_coverage(design, method) for method in ("hc3", "fisher", "bootstrap")]
        (hc3, fisher, refits), sums, new = 100 * np.transpose(shares)
        print(f"{design:27}{hc3:<6.1f}{fisher:<8.1f}{refits:<11.1f}{min(sums):<6.1f}{min(new):.1f}")
