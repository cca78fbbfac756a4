"""Values, domains and invariances of every loss."""

import dataclasses
import pickle
import subprocess
import sys
import threading
import time
import tracemalloc

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn.metrics import log_loss, mean_tweedie_deviance

from semilog import losses as L
from semilog.losses import _base

POSITIVE = L.Interval(0)
COUNTS = L.Interval(0, low_closed=True)
OWN_POISSON = L.ExponentialFamily(np.exp, np.log, COUNTS, variance=lambda m: m)


def poisson(t, a):
    return t * mp.log(t / a) - t + a if t else a


FORMULAS = [
    (L.Semilog(), lambda t, a: (a / t - 1) * mp.log(a / t)),
    (L.ModifiedSemilog(), lambda t, a: (a / t - 2) * mp.log(a / t)),
    (L.Squared(), lambda t, a: (t - a) ** 2),
    (L.Relative(), lambda t, a: (a / t - 1) ** 2),
    (L.ReverseEntropy(), lambda t, a: a / t - mp.log(a / t) - 1),
    (L.Poisson(), poisson),
    (L.Linex(-0.5), lambda t, a: mp.exp(min((a - t) / 2, 800)) - (a - t) / 2 - 1
        if t - a < 1e4 else (t - a) / 2 - 1),
    (L.WeightedSquared(np.sqrt), lambda t, a: mp.sqrt(t) * (t - a) ** 2),
    (L.Absolute(), lambda t, a: abs(t - a)),
    (L.Linear(0.25, np.sqrt), lambda t, a: (t - a) / 4 if t >= a else mp.sqrt(t) * (a - t)),
    (L.LogQuadratic(), lambda t, a: mp.log(a / t) ** 2),
    (L.ScaleSquared(), lambda t, a: (t / a - 1) ** 2),
    (L.ScaleEntropy(), lambda t, a: t / a - mp.log(t / a) - 1),
    (L.Deviance("poisson", 0.25), lambda t, a: poisson(t, a) / 2),
    (L.Deviance("poisson", shift="all"), lambda t, a: 2 * poisson(t + 0.5, a + 0.5)),
]  # fmt: skip
ELEMENTWISE = [loss for loss, _ in FORMULAS]
each_loss = pytest.mark.parametrize("loss", ELEMENTWISE, ids=repr)
NEAR = [1 + sign * 10.0**-n for n in (1, 2, 4, 7, 10, 13, 15) for sign in (1, -1)] + [1, 0.7, 1.3]


def assert_accurate(loss, formula, pairs, rtol=2e-13):
    with mp.workdps(700):
        exact = [float(formula(mp.mpf(t), mp.mpf(a))) for t, a in pairs]
    assert_allclose(loss(*np.transpose(pairs)), exact, rtol=rtol, atol=1e-322)


@pytest.mark.parametrize(("loss", "formula"), FORMULAS, ids=map(repr, ELEMENTWISE))
def test_accurate_near_agreement_and_at_extremes(loss, formula):
    near = [(t, t * z) for t in (1e-300, 1e-9, 0.3, 7.0, 1e150, 1e300) for z in NEAR]
    sizes = [1e-300, 1e-154, 1e-20, 1.0, 1400.0, 1e20, 1e154, 1e300]
    assert_accurate(loss, formula, near + [(t, a) for t in sizes for a in sizes])


def test_binomial_and_own_deviances_are_accurate_near_agreement():
    pairs = [(t, t * z) for t in (1e-200, 1e-17, 1e-3, 0.3, 0.75) for z in NEAR]
    ends = [(0, 0), (1, 1), (0, 1e-20), (0, 0.5), (1, 0.5), (1, 1 - 1e-12), (1e-30, 1e-20)]
    binomial = L.Deviance("binomial")
    assert_accurate(
        binomial, lambda t, a: 2 * (poisson(t, a) + poisson(1 - t, 1 - a)), pairs + ends
    )
    assert_array_equal(binomial([0.5, 0.5, 0, 1], [0, 1, 1, 0]), np.inf)
    assert_accurate(OWN_POISSON, poisson, pairs + ends, rtol=1e-10)
    assert OWN_POISSON(1, 0) == np.inf


def test_a_difference_may_overflow_where_the_loss_does_not():
    assert_allclose(L.Linear(0.25, 0.5)([1e308, -1e308], [-1e308, 1e308]), [5e307, 1e308])
    assert_allclose(L.WeightedSquared(1e-310)(1e308, -1e308), 4e306)
    assert_allclose(L.Deviance("normal", 1e-20)(1e160, 0), 1e300)


@each_loss
def test_any_layout_gives_the_values_of_a_float64_copy(loss):
    truth = np.arange(1, 40_001).reshape(200, 200) % 13 + 1
    action = np.linspace(1, 9, 400, dtype=np.float32)[::-2]
    action.flags.writeable = False
    t, a = (np.array(x, float).ravel() for x in np.broadcast_arrays(truth.T, action))
    assert_array_equal(loss(truth.T, action), loss(t, a).reshape(200, 200))
    assert_array_equal(loss(t.astype(">f8"), 2), loss(t, np.full_like(t, 2)))
    assert isinstance(loss(2, True), float)
    assert loss(np.ones((0, 3)), 1).shape == (0, 3)


@each_loss
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_errors_name_the_argument_and_the_place(loss, bad):
    values = np.ones((3, 20_000))
    values[2, 17] = bad
    with pytest.raises(ValueError, match=rf"truth must lie in .* truth\[2, 17\] is {bad}"):
        loss(values, 1)
    with pytest.raises(ValueError, match=rf"action\[17\] is {bad}"):
        loss([[1], [2]], values[2, :18])


@each_loss
def test_losses_are_immutable_and_pickle(loss):
    assert pickle.loads(pickle.dumps(loss))(2, 3) == loss(2, 3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        loss.truth_domain = POSITIVE


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: L.Semilog()([1, 0], 1), ValueError, r"\(0, inf\), but truth\[1\] is 0"),
        (lambda: L.Poisson()(0, -1), ValueError, r"\[0, inf\), but action is -1"),
        (lambda: L.Squared()(1j, 1), TypeError, "truth must hold real"),
        (lambda: L.Squared()(1, "2"), TypeError, "action must hold real"),
        (lambda: L.Squared()([1, [2]], 1), ValueError, "truth is not a rectangular"),
        (lambda: L.Squared()([1, 2], [1, 2, 3]), ValueError, r"truth \(2,\) and action \(3,\)"),
        (lambda: L.Squared()(np.ma.masked_equal([1, 2], 2), 1), ValueError, r"truth\[1\] is nan"),
        (lambda: L.Linex(0), ValueError, "k must not be 0"),
        (lambda: L.Linear(-1), ValueError, "k0 must lie"),
        (lambda: L.Linear([1, 2]), TypeError, "k0 must be one real"),
        (lambda: L.WeightedSquared(np.negative)([-1, 2], 1), ValueError, r"weight\(2.0\) is -2"),
        (lambda: L.ZeroOne(POSITIVE)(1, [0, 0.5]), ValueError, r"0 or 1, but action\[1\]"),
        (lambda: L.ConfidenceSet()(1, [[0, 1], [2, 1]]), ValueError, r"high, but action\[1\]"),
        (lambda: L.ConfidenceSet()(1, [[0, 1], [0, np.nan]]), ValueError, r"action\[1\]"),
        (lambda: L.Deviance("normal", [1, 2])([1, 2, 3], 1), ValueError, r"weight \(2,\)"),
        (lambda: L.ConfidenceSet()(1, [0, 1, 2]), ValueError, "last axis"),
        (lambda: L.Deviance("beta"), ValueError, "family must be one of"),
        (lambda: L.Deviance("gamma", shift="all"), ValueError, "shift must"),
        (lambda: L.Balanced([1], 2), ValueError, "w must lie"),
        (lambda: L.LMeasure([1, 2])([1], [1]), ValueError, "must end alike"),
        (lambda: L.Quadratic([[1, 2], [2, 1]]), ValueError, "matrix must be positive definite"),
        (lambda: L.Quadratic(np.eye(2))([1], [1]), ValueError, "truth must end in size 2"),
        (lambda: L.NormalEntropy()([0, 1], [0, 0]), ValueError, "action must have a positive"),
        (lambda: L.Entropy(lambda t: stats.expon(0, t))(1, -1), ValueError, "valid distributions"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "loss",
    [
        L.Semilog(),
        L.Deviance("gamma", np.linspace(1, 2, 500)),
        L.Linear(np.sqrt, lambda t: t > 2),
        L.ScaleInvariant(np.arctan),
        L.LocationInvariant(lambda e: e * e),
        L.Deviance(OWN_POISSON, 3),
    ],
    ids=lambda loss: type(loss).__name__,
)
def test_threads_give_the_values_of_single_rows_and_find_bad_entries(loss):
    truth = np.random.default_rng(0).uniform(1, 4, (500, 2, 301)).astype(np.float32).T
    action = np.arange(1, 501)
    assert_allclose(loss(truth, action), [[loss(row, action) for row in t] for t in truth], 1e-14)
    truth[300, 1, 499] = np.nan
    with pytest.raises(ValueError, match=r"truth\[300, 1, 499\] is nan"):
        loss(truth, action)


def test_a_python_function_gets_vectors_in_the_domain_on_the_calling_thread():
    def weight(t):
        seen.add((threading.get_ident(), t.ndim, t.dtype.name, np.isfinite(t).all()))
        return t

    seen, truth = set(), np.ones((3, 200_000), np.float32)
    truth[2, -1] = np.inf
    assert L.WeightedSquared(weight)(3, 1) == 12
    with pytest.raises(ValueError, match="truth must lie"):
        L.WeightedSquared(weight)(truth, 1)
    assert seen == {(threading.get_ident(), 1, "float64", True)}


def test_an_error_on_another_thread_reaches_the_caller():
    truth = np.ones(400_000)
    truth[-1] = 0.5
    with pytest.raises(ValueError, match=r"weight\(0.5\) is -0.69"):
        L.WeightedSquared(np.log)(truth, 1)


def test_broadcasting_copies_no_operand():
    truth, action = np.ones((1000, 1), np.int32), np.ones(1000)
    L.Semilog()(1, 1)
    tracemalloc.start()
    size = L.Semilog()(truth, action).nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * size


def test_import_is_light():
    code = "import sys, semilog.losses; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert not {"scipy.stats", "scipy.optimize", "scipy.integrate", "scipy.special"} & set(loaded)
    assert all(getattr(L, name).__name__ == name for name in dir(L))
    assert not hasattr(L, "Missing")


def test_tests_and_confidence_sets():
    for null in L.Interval(high=0, high_closed=True), lambda t: t <= 0:
        loss = L.ZeroOne(null, k0=np.abs, k1=5)
        assert_array_equal(loss([[-1], [0], [3]], [False, True]), [[0, 5], [0, 5], [3, 0]])
    assert_array_equal(
        L.ConfidenceSet()([[0], [1], [2]], [[0, 1], [1, np.inf]]).T, np.eye(3)[[2, 0]]
    )
    assert_array_equal(L.ConfidenceSet(np.isin)([1, 2], [2, 3]), [1, 0])


@pytest.mark.parametrize(
    ("family", "power"),
    [
        ("normal", 0),
        ("poisson", 1),
        ("gamma", 2),
        (OWN_POISSON, 1),
        (L.ExponentialFamily(lambda e: -np.sqrt(-2 * e), lambda m: -0.5 / m**2, POSITIVE), 3),
    ],
)
def test_deviances_match_scikit_learn(family, power):
    t, a, weight = np.random.default_rng(0).gamma(2, size=(3, 50))
    t[:5] *= power >= 2
    expected = mean_tweedie_deviance(t, a, sample_weight=weight, power=power)
    assert_allclose(L.Deviance(family, weight)(t, a).sum() / weight.sum(), expected, rtol=1e-12)


def test_binomial_deviance_matches_scikit_learn_and_the_likelihood():
    t, a = np.array([0, 1, 1, 0]), np.array([0.2, 0.9, 0.4, 0.6])
    assert_allclose(L.Deviance("binomial")(t, a).mean(), 2 * log_loss(t, a))
    hits = np.array([0, 3, 7, 10])
    ratio = stats.binom.logpmf(hits, 10, hits / 10) - stats.binom.logpmf(hits, 10, a)
    assert_allclose(L.Deviance("binomial", 10)(hits / 10, a), 2 * ratio)


def test_shifting_only_the_zeros():
    plain = L.Deviance("poisson")
    assert_allclose(L.Deviance("poisson", shift="zeros")([0, 2], 3), plain([0.5, 2], [3.5, 3]))


def divergence(true, taken):
    """The definition of the entropy loss, by direct integration."""
    if hasattr(true, "pmf"):
        return true.expect(lambda x: true.logpmf(x) - taken.logpmf(x))
    ends = true.ppf([1e-15, 1 - 1e-15])
    return integrate.tanhsinh(
        lambda x: true.pdf(x) * (true.logpdf(x) - taken.logpdf(x)), *ends
    ).integral


@pytest.mark.parametrize(
    ("family", "closed"),
    [
        (stats.norm, L.WeightedSquared(0.5)),
        (stats.poisson, L.Poisson()),
        (lambda t: stats.expon(scale=t), L.ScaleEntropy()),
        (lambda t: stats.expon(scale=1 / t), L.ReverseEntropy()),
        (lambda t: stats.binom(12, t), L.Deviance("binomial", 6)),
    ],
)
def test_entropy_losses_match_their_definition(family, closed):
    assert_allclose(closed(0.3, 0.8), divergence(family(0.3), family(0.8)), rtol=1e-8)
    t, a = [[0.3], [0.7]], [0.01, 0.3, 0.30001, 0.7 + 1e-7, 0.9]
    assert_allclose(L.Entropy(family)(t, a), closed(t, a), rtol=1e-6)


def test_entropy_with_heavy_tails_or_moving_support():
    assert_allclose(L.Entropy(stats.cauchy)(0, [1e-4, 3]), np.log1p(np.square([1e-4, 3]) / 4), 1e-9)
    uniform = L.Entropy(lambda t: stats.uniform(0, t), POSITIVE)
    assert_allclose(uniform(1, [0.5, 1.00001, 3]), [np.inf, np.log(1.00001), np.log(3)])


def test_normal_entropy_and_stein_match_their_definition():
    expected = divergence(stats.norm(1, 2), stats.norm(-1, 3))
    assert_allclose(L.NormalEntropy()([1, 2], [-1, 3]), expected)
    assert_allclose(L.NormalEntropy()([0, 1], [0, 1 + 2.0**-40]), 2.0**-80, rtol=1e-9)
    true, taken = (stats.multivariate_normal(cov=c) for c in covariances(2, p=2))
    integral = integrate.cubature(
        lambda x: true.pdf(x) * (true.logpdf(x) - taken.logpdf(x)), [-15, -15], [15, 15]
    )
    assert_allclose(L.Stein()(true.cov, taken.cov) / 2, integral.estimate)


def test_predictive_loss():
    loss = L.Predictive(L.Squared(), lambda t: stats.norm(t, 3))
    assert_allclose(loss([[0], [2]], [1, 5]), [[10, 34], [10, 18]], rtol=1e-10)
    assert_allclose(L.Predictive(L.Absolute(), stats.laplace)(0, 2), 2 + np.exp(-2), rtol=1e-10)
    assert L.Predictive(L.Squared(), stats.cauchy)(0, 0) == np.inf


def covariances(count, p=3, seed=0):
    return stats.wishart(p + 3, np.eye(p) / (p + 3)).rvs(count, random_state=seed)


MATRIX_FORMULAS = [
    (L.CovarianceSquared(), lambda t, a: sum(x**2 for x in t - a)),
    (L.CovarianceRelative(), lambda t, a: trace((t * a**-1 - mp.eye(3)) ** 2)),
    (L.Stein(), lambda t, a: trace(t * a**-1) - mp.log(mp.det(t) / mp.det(a)) - 3),
    (L.EigenvalueRatio(), lambda t, a: max(mp.eigsy(t)[0]) / max(mp.eigsy(a)[0])),
]


def trace(matrix):
    return sum(matrix[i, i] for i in range(matrix.rows))


@pytest.mark.parametrize(("loss", "formula"), MATRIX_FORMULAS)
def test_covariance_losses(loss, formula):
    t, other = covariances(2)
    actions = np.array([other, t + 0.05 * other, t + 1e-11 * other, 1e100 * t, 1e-100 * t])
    with mp.workdps(50):
        exact = [float(formula(mp.matrix(t), mp.matrix(a))) for a in actions]
    assert_allclose(loss([[t], [t]], actions), [exact, exact], rtol=1e-11)
    assert_allclose(loss(t, other), exact[0])
    actions[3] *= -1
    with pytest.raises(ValueError, match=r"positive definite, but action\[3\]"):
        loss(t, actions)
    with pytest.raises(ValueError, match="truth must be symmetric"):
        loss(np.tril(t), t)


@pytest.mark.parametrize("loss", dict(MATRIX_FORMULAS), ids=repr)
def test_long_stacks_give_the_values_and_places_of_single_matrices(loss):
    t, a = covariances(20_000), covariances(20_000, seed=1)
    a[::2] = t[::2] * 1.001
    assert_allclose(loss(t, a)[::999], [*map(loss, t[::999], a[::999])], rtol=1e-10)
    assert_allclose(loss(t, a[:1])[-1], loss(t[-1], a[0]), rtol=1e-10)
    t[19_998, 0, 0] = -1
    with pytest.raises(ValueError, match=r"positive definite, but truth\[19998\]"):
        loss(t, a)


def test_vector_losses():
    (t, a, x), q = np.random.default_rng(0).gamma(2, size=(3, 3)), covariances(1)
    assert_allclose(L.Quadratic(q)([t, a], a), [(t - a) @ q @ (t - a), 0])
    assert_allclose(L.Mahalanobis(q)(t, a), (t - a) @ np.linalg.solve(q, t - a))
    assert_allclose(L.Summed(L.ReverseEntropy())(t, a), np.sum(a / t - np.log(a / t) - 1))
    assert_allclose(L.LMeasure(x, 3)(t, a), np.sum((t - a) ** 2 + 3 * (x - a) ** 2))
    balanced, expected = L.Balanced(x, 0.2), np.sum(0.2 * (x - a) ** 2 + 0.8 * (t - a) ** 2)
    x[:] = 0  # the loss holds its own copy
    assert_allclose(balanced(t, a), expected)


quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)
numbers = st.floats(0.01, 100)


@quick
@given(numbers, numbers, st.floats(1e-100, 1e100))
def test_scale_invariance(t, a, unit):
    for loss in (
        *(L.Semilog(), L.ModifiedSemilog(), L.Relative(), L.ReverseEntropy(), L.LogQuadratic()),
        *(L.ScaleSquared(), L.ScaleEntropy(), L.ScaleInvariant(np.arctan), L.Deviance("gamma")),
    ):
        assert_allclose(loss(t * unit, a * unit), loss(t, a), rtol=1e-9, atol=1e-14)
    assert_allclose(L.Poisson()(t * unit, a * unit) / unit, L.Poisson()(t, a), atol=1e-12)


@quick
@given(numbers, numbers, st.floats(-1000, 1000))
def test_location_invariance(t, a, move):
    for loss in L.Squared(), L.Absolute(), L.Linear(1, 3), L.Linex(2), L.LocationInvariant(np.exp):
        assert_allclose(loss(t + move, a + move), loss(t, a), rtol=1e-9, atol=1e-11)


@quick
@given(st.integers(0, 2**32 - 1))
def test_invariance_under_a_change_of_coordinates(seed):
    t, a, stretch = covariances(3, seed=seed)
    turn = stats.ortho_group.rvs(3, random_state=seed)
    m = turn @ (stretch + np.eye(3))
    for loss, change in zip(dict(MATRIX_FORMULAS), [turn, m, m, turn], strict=True):
        assert_allclose(loss(change @ t @ change.T, change @ a @ change.T), loss(t, a), rtol=1e-8)
    x, y = t[:2]
    assert_allclose(L.Mahalanobis(m @ a @ m.T)(m @ x + 5, m @ y + 5), L.Mahalanobis(a)(x, y))
    pairs = abs(t[:2, :2])
    assert_allclose(L.NormalEntropy()(*(pairs * a[0, 0] + [a[0, 1], 0])), L.NormalEntropy()(*pairs))


@pytest.mark.parametrize(
    ("loss", "one"), [(L.Quadratic(np.eye(2)), np.ones(2)), (L.Stein(), np.eye(2))]
)
def test_an_empty_stack_broadcasts_with_a_large_one(loss, one):
    many = np.broadcast_to(one, (40_000, *one.shape))
    assert loss(many[:0, None], many).shape == (0, 40_000)


def test_an_interrupt_stops_the_other_threads_at_their_next_block(monkeypatch):
    def work(block):
        if block.start == 0:
            raise KeyboardInterrupt
        done.append(block)
        time.sleep(0.01)

    done = []
    monkeypatch.setattr(_base, "count_parts", lambda cost: 2)
    with pytest.raises(KeyboardInterrupt):
        _base.each_block(work, 2000, 1)
    assert len(done) < 1000
