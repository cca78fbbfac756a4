"""Another library may make the processor flush subnormals to 0. The losses must not mind."""

import ctypes
import ctypes.util
import platform
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose

from semilog import losses as L
from semilog.decision import bayes_action

pytestmark = pytest.mark.skipif(
    (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"),
    reason="sets the MXCSR register through glibc's fenv_t",
)
FLUSH_TO_ZERO, DENORMALS_ARE_ZERO = 0x8000, 0x40


@contextmanager
def flushed():
    libm, state = ctypes.CDLL(ctypes.util.find_library("m")), (ctypes.c_uint32 * 8)()
    libm.fegetenv(state)
    changed = type(state)(*state[:7], state[7] | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO)
    libm.fesetenv(changed)
    try:
        assert np.nextafter(0, 1) == 0
        yield
    finally:
        libm.fesetenv(state)


@pytest.mark.parametrize("size", [1, 300_000])
@pytest.mark.parametrize(
    "make",
    [
        L.Poisson,
        lambda: L.Deviance("binomial"),
        lambda: L.Deviance("poisson", shift="zeros"),
        lambda: L.ExponentialFamily(np.exp, np.log, L.Interval(0, low_closed=True)),
        lambda: L.ZeroOne(L.Interval(0, 0, True, True)),
        lambda: L.ZeroOne(L.Interval(high=0, high_closed=True)),
        lambda: L.ZeroOne(L.Interval(0)),
        lambda: L.ZeroOne(np.logical_not),
    ],
)
def test_a_closed_end_at_zero_stays_inside(make, size):
    truth, action = np.tile([[0.0, -0.0, 1, 0, 1], [0, 1, 1, 0, 0]], size)
    old = make()
    values, best = old(truth, action), bayes_action(old, truth)
    with flushed():
        for loss in old, make():
            assert_allclose(loss(truth, action), values)
            assert_allclose(loss(0.0, 1.0), values[1])
            assert_allclose(bayes_action(loss, truth), best)


def test_an_open_end_at_zero_stays_outside():
    with flushed():
        for domain in L.Interval(0), L.Interval(high=0):
            assert not domain.contains([0.0, -0.0]).any()
            with pytest.raises(ValueError, match="must lie in"):
                domain.check("x", 0.0)
        for loss in L.Semilog(), L.ScaleInvariant(np.sqrt):
            with pytest.raises(ValueError, match=r"truth\[1\] is 0"):
                loss([1, 0], 1)
        with pytest.raises(ValueError, match=r"belief\[1\] is 0"):
            bayes_action(L.Semilog(), [1, 0])
        with pytest.raises(ValueError, match="truth is -1e-300"):
            L.Poisson()(-1e-300, 1)
