"""Python's way to single parts of the solver, for their tests and for checking the cost model.

Vectors are contiguous float64, with an entry for each column.
"""

cimport numpy as cnp

import numpy as np

from semilog._core.methods.active_set.box_qp cimport BoxQP
from semilog._core.methods.active_set.cholesky_qp cimport CholeskyQP
from semilog._core.methods.active_set.free_factor cimport FreeFactor
from semilog._core.methods.active_set.qr_qp cimport QrQP
from semilog._core.methods.lbfgs.preconditioner cimport Preconditioner
from semilog._core.methods.lbfgs.working_set cimport WorkingSet
from semilog._core.methods.method cimport ACTIVE_SET, INTERIOR, LBFGS, NONE, QR, Method
from semilog._core.objective.iterate cimport Iterate, columns_of
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.abi cimport Columns
from semilog._core.runtime.memory cimport Arena, copy
from semilog._core.solver.incumbent cimport Incumbent
from semilog._core.solver.selection cimport Selection

cnp.import_array()


cdef inline double* data_of(cnp.ndarray array):
    return <double*>cnp.PyArray_DATA(array)


cdef class Probe:
    """The first problem of an objective, at one point."""

    cdef Objective objective
    cdef Arena arena
    cdef Incumbent incumbent
    cdef Iterate* at

    def __init__(self, Objective objective not None, cnp.ndarray theta not None):
        self.objective, self.arena = objective, Arena()
        objective.load(0)
        objective.survey()
        self.incumbent = Incumbent(objective, self.arena)
        self.incumbent.move_to(data_of(theta))
        self.at = &self.incumbent.at

    cdef object vector(self, const double* values):
        result = np.empty(self.objective.p)
        copy(data_of(result), values, self.objective.p)
        return result

    def predicted_seconds(self):
        cdef Selection selection = Selection(self.objective, self.arena)
        selection.reset(NONE)
        costs = {
            "pass": self.objective.size.pass_cost, "gram": self.objective.size.gram_cost,
            "active_set": selection.costs[<int>ACTIVE_SET], "qr": selection.costs[<int>QR],
            "interior": selection.costs[<int>INTERIOR], "lbfgs": selection.costs[<int>LBFGS],
        }
        return {name: cost / 1e9 for name, cost in costs.items()}

    def project(self, cnp.ndarray x not None, cnp.ndarray metric not None):
        x = x.copy()
        self.objective.feasible.project(self.objective.feasible.lower, data_of(metric), data_of(x))
        return x

    def minimise_model(self, str way):
        """By "blocks", "singly" or "qr". Return the minimiser and its decrease, or None."""
        cdef BoxQP qp = QrQP(self.objective) if way == "qr" else CholeskyQP(self.objective)
        qp.allocate(self.arena)
        if way == "qr":
            qp.refresh()
        else:
            (<CholeskyQP>qp).examine()
            if way == "blocks" and (<CholeskyQP>qp).free.implicit:
                raise ValueError("Block pivoting needs the whole Hessian.")
            (<CholeskyQP>qp).start_at(self.at.theta)
            (<CholeskyQP>qp).block_pivoting = way == "blocks"
        if not qp.solve(self.at.theta, self.at.gradient):
            return None
        return self.vector(qp.x), qp.decrease()

    def update_factor(self, changes, cnp.ndarray v not None):
        """From an empty factor, add or remove each column in turn. Return the members, the
        solution of their system for their part of v, and the number of factorisations."""
        cdef FreeFactor free = FreeFactor(self.objective)
        cdef list members = []
        free.allocate(self.arena)
        free.refresh()
        free.clear()
        self.objective.reset_work()
        free.refactor()
        for j in changes:
            if j in members:
                free.remove(members.index(j))
                members.remove(j)
            else:
                free.add(j)
                members.append(j)
        solution = v[members]
        free.solve(data_of(solution))
        return members, solution, self.objective.work.factorisations

    def search(self, cnp.ndarray target not None):
        """Return the point that the line search takes towards `target`, or None, and its passes."""
        cdef Method method = Method(self.objective, self.arena)
        method.target = data_of(target)
        self.objective.reset_work()
        cdef double before = self.objective.work.passes
        moved = self.incumbent.step(method, 0, False)
        return self.vector(self.at.theta) if moved else None, self.objective.work.passes - before

    def preconditioner(self, bint with_fsai):
        """As a dense matrix."""
        cdef WorkingSet working_set = WorkingSet(self.objective, self.arena)
        cdef Preconditioner metric = Preconditioner(self.objective, self.arena, working_set)
        cdef Columns columns = columns_of(self.objective, self.at)
        cdef cnp.ndarray M = np.eye(self.objective.p)
        metric.allocate(self.arena)
        metric.reset()
        working_set.reset()
        metric.renew(self.at, with_fsai)
        metric.choose_free(&columns, self.arena.doubles(self.objective.p))
        metric.restrict()
        for row in M:
            metric.solve(data_of(row))
        return M
