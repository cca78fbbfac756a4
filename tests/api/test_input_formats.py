"""Every way of holding the same numbers gives the same answer, and is left unchanged."""

import pickle

import numpy as np
import pytest
from campaign.routes import as_csr
from numpy.testing import assert_allclose
from scipy import sparse
from solver_helpers import THETA4, X4, Y4, draw_options, make_problem

import semilog
from semilog._validation.matrices import as_matrix, to_scipy


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def assert_usual_answer(X, y):
    before = pickle.dumps((X, y))
    assert_allclose(semilog.solve(X, y).theta, THETA4, rtol=1e-7)
    assert pickle.dumps((X, y)) == before


DENSE_FORMATS = {
    "list": np.ndarray.tolist,
    "int64": lambda a: a.astype(np.int64),
    "uint8": lambda a: a.astype(np.uint8),
    "float16": lambda a: a.astype(np.float16),
    "float32": lambda a: a.astype(np.float32),
    "big-endian": lambda a: a.astype(">f8"),
    "Fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "read-only": read_only,
}


@pytest.mark.parametrize("convert", DENSE_FORMATS.values(), ids=DENSE_FORMATS)
def test_dense_formats(convert):
    assert_usual_answer(convert(X4), convert(Y4))


def test_booleans():
    result = semilog.solve(X4 > 0, Y4 > 0, weights=Y4 > 2)
    expected = semilog.solve(1.0 * (X4 > 0), np.ones(4), weights=[0.0, 1, 1, 1])
    assert_allclose(result.theta, expected.theta, atol=1e-12)


def test_float32_is_computed_in_double_precision():
    X, y, _ = (values.astype(np.float32) for values in make_problem())
    result, expected = semilog.solve(X, y), semilog.solve(X.astype(float), y.astype(float))
    assert result.theta.dtype == np.float64
    assert_allclose(result.loss, expected.loss, rtol=1e-12)


def test_memory_maps(tmp_path):
    np.save(tmp_path / "X.npy", X4)
    np.save(tmp_path / "y.npy", Y4)
    assert_usual_answer(*(np.load(tmp_path / name, mmap_mode="r") for name in ("X.npy", "y.npy")))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_sparse_formats(layout, kind, dtype):
    X = getattr(sparse, f"{layout}_{kind}")(X4.astype(dtype))
    assert_allclose(semilog.solve(X, Y4).theta, THETA4, rtol=1e-7)
    assert X.dtype == dtype
    assert np.array_equal(X.toarray(), X4)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("data", "indices", "indptr"),
    [
        pytest.param([1, 1, 1, 1, 1, 2], [0, 1, 1, 0, 1, 0], [0, 1, 2, 4, 6], id="unsorted"),
        pytest.param([1, 1, 1, 1, 1, 1, 1], [0, 1, 0, 1, 0, 1, 0], [0, 1, 2, 4, 7], id="repeats"),
        pytest.param([3, -2, 1, 1, 1, 2, 1], [0, 0, 1, 0, 1, 0, 1], [0, 2, 3, 5, 7], id="cancel"),
        pytest.param([1, 0, 0, 1, 1, 1, 2, 1], [0, 1] * 4, [0, 2, 4, 6, 8], id="explicit zeros"),
    ],
)
def test_untidy_csr(data, indices, indptr, index_type):
    X = as_csr(sparse.csr_array((np.array(data, float), indices, indptr)), index_type)
    parts = (X.data, X.indices, X.indptr)
    assert_allclose(semilog.solve(X, Y4).theta, THETA4, rtol=1e-7)
    assert [part.tolist() for part in parts] == [data, indices, indptr]
    assert X.nnz == len(data)


def test_read_only_csr():
    X = sparse.csr_array(X4)
    X.data, X.indices, X.indptr = map(read_only, (X.data, X.indices, X.indptr))
    assert_allclose(semilog.solve(X, Y4).theta, THETA4, rtol=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_no_argument_is_changed(seed):
    X, y, theta = make_problem()
    options = draw_options(np.random.default_rng(seed), X, y, theta, "semilog", chance=1)
    y[5] = np.nan
    arguments = {"X": X, "y": y, "theta0": theta, "invalid": "omit", **options}
    before = pickle.dumps(arguments)
    result = semilog.solve(**arguments)
    assert pickle.dumps(arguments) == before
    assert not np.shares_memory(result.theta, theta)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("shape", [(30_000, 40), (50, 9000), (3, 5)], ids=str)
def test_csc_gives_the_rows_that_scipy_does(shape, index_type):
    X = sparse.random_array(shape, density=0.2, format="csc", rng=0)
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    for threads in 1, 3:
        found, expected = to_scipy(as_matrix("X", X, threads)), X.tocsr()
        for part in "data", "indices", "indptr":
            assert np.array_equal(getattr(found, part), getattr(expected, part))


@pytest.mark.parametrize("seed", range(12))
def test_csc_with_one_index_changed_is_summed_or_refused(seed):
    rng = np.random.default_rng(seed)
    X = sparse.random_array((20_000, 30), density=0.2, format="csc", rng=0)
    place = X.indptr[7] - seed % 2 if seed < 4 else rng.integers(X.nnz)
    X.indices[place] = rng.integers(20_000) if seed % 3 else rng.choice([-1, 20_000])
    if seed % 3:
        assert np.array_equal(to_scipy(as_matrix("X", X, 3)).toarray(), X.toarray())
    else:
        with pytest.raises(ValueError, match=rf"X.indices\[{place}\] is"):
            as_matrix("X", X, 3)
