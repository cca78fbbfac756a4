"""The ways in which one problem can reach the solver. Each takes a case and gives a result."""

from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

import semilog
from semilog import reference
from semilog._solve import solve_by


def as_csr(X, index_type):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    return X


def opaque(X):
    """An operator that gives the solver nothing but its products."""
    return LinearOperator(X.shape, X.dot, X.T.dot, dtype=X.dtype)


def as_operator(X):
    # An operator's ignored rows still enter its products, so they cannot be wild.
    return opaque(np.where(np.abs(X) < 1e199, X, 0))


def single(case, convert=np.ascontiguousarray, route=None, **controls):
    return solve_by(route, semilog.Problem(convert(case.X), case.y, **case.options), **controls)


def neighbour(case, share):
    """Return another valid y: every domain is an interval that holds both y and μ."""
    return (1 - share) * case.y + share * case.mu


def batched(case):
    count = 2 + len(case.y) % 17  # on both sides of each vector width
    place = case.X.size % count
    shares = np.roll(np.linspace(0, 0.9, count), place)
    Y = np.column_stack([neighbour(case, share) for share in shares])
    batch = semilog.solve(case.X, Y, **case.options)
    fields = ("theta", "loss", "converged", "gap", "unique")
    return SimpleNamespace(**{name: getattr(batch, name).T[place] for name in fields})


def many(case):
    other = semilog.Problem(as_csr(case.X, np.int32), neighbour(case, 0.5), **case.options)
    return semilog.solve_many([other, semilog.Problem(case.X, case.y, **case.options)])[1]


def numpy_twin(case):
    solution = reference.solve(case.X, case.y, **case.options)
    return SimpleNamespace(**solution._asdict(), gap=np.inf, unique=None)


DEFAULT = {
    "dense_c": single,
    "dense_f": partial(single, convert=np.asfortranarray),
    "csr32": partial(single, convert=partial(as_csr, index_type=np.int32)),
    "csr64": partial(single, convert=partial(as_csr, index_type=np.int64)),
    "operator": partial(single, convert=as_operator),
    "batched": batched,
    "solve_many": many,
}
# The solver picks its method by cost, so problems this small would meet only one of them.
METHODS = "active_set", "qr", "interior", "lbfgs"
FORCED = {name: partial(single, route=name) for name in METHODS}
ROUTES = DEFAULT | FORCED | {"reference": numpy_twin}
