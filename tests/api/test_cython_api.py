"""Build outside extensions against semilog.cython_api, and compare them with the Python API."""

import gc
import re
import shutil
import subprocess
import sys
import weakref
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import LinearOperator
from solver_helpers import THETA4, X4, Y4, decay_curves, dense_and_sparse, make_problem

import semilog
from semilog import Problem, Status
from semilog._core.solver import outcome

HERE = Path(__file__).parent
OPENMP = semilog.show_config("dicts")["openmp"] and sys.platform == "linux"
SETUP = """
from Cython.Build import cythonize
from setuptools import Extension, setup

extension = Extension("*", ["*.pyx"], extra_compile_args={flags}, extra_link_args={flags})
setup(ext_modules=cythonize(extension, include_path=[{site!r}], language_level=3))
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    shutil.copy(HERE / "outside" / "pipeline.pyx", folder)
    shutil.copy(HERE.parents[1] / "examples" / "fit.pyx", folder)
    site = str(Path(semilog.__file__).parents[1])  # not on sys.path in an editable install
    script = SETUP.format(flags=["-O0", "-g0", *["-fopenmp"] * OPENMP], site=site)
    command = [sys.executable, "-c", script, "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, check=True, timeout=300)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return import_module("pipeline"), import_module("fit")


@pytest.fixture
def pipeline(built):
    return built[0]


def test_the_documented_example(built):
    theta, converged = built[1].fit(Problem(X4, Y4))
    assert converged
    assert_allclose(theta, THETA4, rtol=1e-7)


def test_the_frozen_codes_are_those_of_the_solver():
    """A Summary takes the solver's codes as they are, so those may never change."""
    declarations = (Path(semilog.__file__).parent / "_core/api.pxd").read_text("utf-8")
    block = re.search(r"cdef enum:  # Summary.status.*\n((?: .*\n)+)", declarations)[1]
    declared = {name: int(value) for name, value in re.findall(r"(\w+) = (\d+)", block)}
    assert declared == {"CONVERGED": 0, "MAX_ITER": 1, "STALLED": 4, "NO_DATA": 5}
    assert declared == {name: outcome.Status[name] for name in declared}
    uniqueness = {code.name: code.value for code in outcome.Uniqueness}
    assert uniqueness == {"UNIQUE": 1, "NOT_UNIQUE": 0, "UNKNOWN": -1}


def test_statuses_are_those_of_python(pipeline):
    assert {name: Status(value).name for name, value in pipeline.STATUSES.items()} == {
        name: name for name in pipeline.STATUSES
    }


@dense_and_sparse
def test_derivatives_match_python_whatever_came_before(pipeline, convert):
    X, Y, theta = make_problem(k=2, density=0.5)
    problem = Problem(convert(X), Y, l2=0.3, prior=1.0, prior_weight=0.1, n_threads=1)
    session, gradient, v = pipeline.Session(problem), np.empty(5), np.arange(5.0)
    first, second = theta.T.copy()
    for column, point in [(0, first), (0, first), (1, first), (1, second), (0, second)]:
        both = np.c_[point, point]
        product = problem.hessp(both, np.c_[v, v])[:, column]
        assert_array_equal(session.hessp(point, v, column), product)
        assert session.loss(2 * point, column) == problem.loss(2 * both)[column]
        assert_array_equal(session.hessp(point, v, column), product)
        session.solve(column)
        assert_array_equal(session.hessp(point, v, column), product)
        session.loss(point, column, gradient)
        assert_array_equal(gradient, problem.gradient(both)[:, column])


def test_outside_the_domain(pipeline):
    session, gradient = pipeline.Session(Problem(X4, Y4)), np.empty(2)
    assert session.loss(np.zeros(2), 0, gradient) == np.inf
    assert np.isnan(gradient).all()
    assert np.isnan(session.hessp(np.zeros(2), np.ones(2))).all()


@pytest.mark.parametrize("controls", [{}, {"theta0": np.full(5, 0.3)}, {"tol": 1e-2}])
def test_solve_matches_python(pipeline, controls):
    problem = Problem(*make_problem()[:2], upper=0.4, n_threads=1)
    expected = problem.solve(**controls)
    theta, summary = pipeline.Session(problem).solve(**controls)
    assert_array_equal(theta, expected.theta)
    assert summary == {name: getattr(expected, name) for name in summary}


def test_unfinished_solves_have_a_status(pipeline):
    _, summary = pipeline.Session(Problem(*decay_curves())).solve(max_iter=0)
    assert (summary["status"], summary["n_iter"]) == (Status.MAX_ITER, 0)
    theta, summary = pipeline.Session(Problem(X4, np.c_[Y4, -Y4], invalid="omit")).solve(1)
    assert summary["status"] == Status.NO_DATA
    assert np.isnan(theta).all()


@pytest.mark.parametrize(
    "bad",
    [
        {"column": 1},
        {"column": -1},
        {"tol": np.nan},
        {"tol": -1},
        {"max_iter": -1},
        {"theta0": np.array([1, np.inf])},
    ],
)
def test_bad_arguments(pipeline, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        pipeline.Session(Problem(X4, Y4)).solve(**bad)


def test_bad_handles(pipeline):
    assert all(pipeline.Session(Problem(X4, Y4)).refuses_nulls())
    with pytest.raises(TypeError, match=r"semilog\.Problem"):
        pipeline.Session((X4, Y4))
    with pytest.raises(ValueError, match="n_threads"):
        pipeline.Session(Problem(X4, Y4), 0)


def test_a_handle_keeps_its_problem_until_it_is_closed(pipeline):
    problem = Problem(X4.copy(), Y4.copy())
    session, alive = pipeline.Session(problem), weakref.ref(problem)
    del problem
    gc.collect()
    assert_allclose(session.solve()[0], THETA4, rtol=1e-7)
    del session
    assert alive() is None


@dense_and_sparse
def test_prange_with_a_handle_for_each_thread(pipeline, convert):
    X, Y, _ = make_problem(200, 12, k=300, density=0.5)
    problem = Problem(convert(X), Y, n_threads=1)
    theta, errors = pipeline.solve_in_threads(problem)
    assert not errors
    assert_array_equal(theta, problem.solve().theta)


def test_exceptions_reach_the_caller_from_any_thread(pipeline):
    X, Y, _ = make_problem(k=6)
    broken = False

    def forward(v):
        if broken:
            raise ZeroDivisionError
        return X @ v

    problem = Problem(LinearOperator(X.shape, forward, X.T.__matmul__, dtype=float), Y)
    session, broken = pipeline.Session(problem), True
    assert pipeline.solve_in_threads(problem)[1] == [ZeroDivisionError] * (3 if OPENMP else 1)
    with pytest.raises(ZeroDivisionError):
        session.solve()
    broken = False
    assert_allclose(session.solve()[1]["loss"], semilog.solve(X, Y[:, 0]).loss, rtol=1e-7)
