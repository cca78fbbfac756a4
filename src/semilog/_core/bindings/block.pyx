"""Python's way to the data term of one block of rows. `objective.remote` is the other end."""

cimport cython
cimport numpy as cnp

import numpy as np

from semilog._core.runtime.abi cimport Band, Change
from semilog._core.linalg.householder cimport FOLDED_ROWS, Tableau, compress
from semilog._core.linalg.cholesky cimport band_shape, band_size
from semilog._core.runtime.memory cimport copy
from semilog._core.objective.model cimport Model
from semilog._core.objective.objective cimport Objective
from semilog._core.objective.data cimport DataTerm
from semilog._core.objective.term cimport Flatness, Rounding, Survey

cnp.import_array()


cdef inline double* data_of(cnp.ndarray array):
    return NULL if array is None else <double*>cnp.PyArray_DATA(array)


@cython.final
cdef class BlockTerm:
    """Each method is that of `Term`, and returns by name what the blocks are to pool.

    Vectors are contiguous float64, with an entry for each column.
    """

    cdef readonly Objective objective
    cdef DataTerm term
    cdef Py_ssize_t p

    def __init__(self, Model model not None):
        self.objective, self.p = Objective(model, model.threads), model.n_cols
        self.term = <DataTerm?>self.objective.data

    def describe(self):
        cdef DataTerm term = self.term
        return {
            "bandwidth": term.bandwidth, "largest": term.matrix.largest,
            "has_negatives": term.signed, "has_singletons": term.has_singletons,
            "pass_cost": term.pass_cost, "gram_cost": term.gram_cost,
        }

    def load(self, Py_ssize_t problem, cnp.ndarray upper not None):
        cdef const double* bounds = data_of(upper)
        with nogil:
            self.term.load(problem, bounds)
        return {
            "n_omitted": self.term.n_omitted, "has_rows": not self.term.empty,
            "out_of_range": self.term.out_of_range, "stages": self.term.stages,
            "tame": self.term.tame,
        }

    def relax(self, int stage):
        self.term.relax(stage)

    def survey(self, double size):
        """`size` is the root mean square of y over all blocks, for a loss that has units."""
        pull, share = np.zeros((2, self.p))
        cdef Survey survey = Survey(data_of(pull), data_of(share), 0, 0, 0)
        self.term.set_size(size)
        with nogil:
            self.term.survey(&survey)
        return {
            "pull": pull, "share": share, "unit": survey.unit, "intercept": survey.intercept,
            "floor": survey.floor,
        }

    def evaluate(self, cnp.ndarray theta, bint with_gradient):
        gradient = np.zeros(self.p) if with_gradient else None
        cdef const double* point = data_of(theta)
        cdef double* out = data_of(gradient)
        cdef Change change = Change(0, 0, 0)
        with nogil:
            self.term.evaluate(point, out, &change)
        sums = {"value": change.value, "rise": change.rise, "fall": change.fall}
        return sums | {"gradient": gradient} if with_gradient else sums

    def accept(self):
        self.term.accept()

    def falls(self):
        falling = np.zeros(self.p)
        cdef double* out = data_of(falling)
        cdef double steepest
        with nogil:
            self.term.mark_falling(out)
            steepest = self.term.steepest_fall()
        return {"falling": falling, "steepest": steepest}

    def diagonal(self):
        diagonal = np.zeros(self.p)
        cdef double* out = data_of(diagonal)
        with nogil:
            self.term.add_diagonal(out)
        return {"diagonal": diagonal}

    def hessian(self, Py_ssize_t bandwidth):
        """Each column from the diagonal down to `bandwidth` below it, end to end."""
        cdef Band H = band_shape(self.p, bandwidth)
        band = np.zeros(band_size(&H))
        packed = np.empty(self.p * (bandwidth + 1) - bandwidth * (bandwidth + 1) // 2)
        cdef double* out = data_of(packed)
        cdef Py_ssize_t j, length
        H.data = data_of(band)
        with nogil:
            self.term.add_hessian(&H, None, &self.objective.watch)
            for j in range(self.p):
                length = min(bandwidth + 1, self.p - j)
                copy(out, H.data + j * (H.stride + 1), length)
                out += length
        return {"hessian": packed}

    def separable(self):
        curvature, stiffness = np.zeros((2, self.p))
        cdef double* sums = data_of(curvature)
        cdef double* greatest = data_of(stiffness)
        with nogil:
            self.term.add_separable(sums, greatest)
        return {"curvature": curvature, "stiffness": stiffness}

    def root(self):
        rows = np.empty((min(self.term.n_rows, self.p + 1 + FOLDED_ROWS), self.p + 1))
        work, linear = np.empty(self.p + 1), np.zeros(self.p)
        cdef Tableau root = Tableau(data_of(rows), 0, self.p + 1, data_of(work))
        cdef double* out = data_of(linear)
        with nogil:
            self.term.add_root(&root, out, &self.objective.watch)
            compress(&root, &self.objective.watch)
        return {"roots": [rows[:root.n_rows]], "linear": linear}

    def rounding(self, cnp.ndarray theta not None):
        slope_sizes = np.zeros(self.p)
        cdef const double* point = data_of(theta)
        cdef double* out = data_of(slope_sizes)
        cdef Rounding found = Rounding(0, 0, 0)
        with nogil:
            self.term.add_rounding(point, &found, out)
        return {"roundings": [found], "slope_sizes": slope_sizes}

    def flatness(self, cnp.ndarray direction not None, cnp.ndarray sizes not None):
        cdef const double* along = data_of(direction)
        cdef const double* against = data_of(sizes)
        cdef Flatness found = Flatness(0, 0, 0)
        with nogil:
            self.term.add_flatness(along, against, &found)
        return {"flatnesses": [found]}

    def measure(self):
        """The sums from which the root mean square of y follows."""
        return {"weight": self.term.total_weight, "squares": self.term.squares}
