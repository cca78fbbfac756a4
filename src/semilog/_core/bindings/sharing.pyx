"""Keeping a model's reads in bounds, whatever the caller later does to the arrays that it shares.

A changed value only changes the answer. The dangers are a changed index and memory that moves.
"""

cimport numpy as cnp
from cpython.weakref cimport PyWeakref_NewRef

from semilog._core.matrix.csr cimport CsrMatrix
from semilog._core.matrix.dense cimport DenseMatrix
from semilog._core.objective.model cimport Model

cnp.import_array()


cdef int secure(object held, list pins) except -1:
    if cnp.PyArray_Check(held):
        while cnp.PyArray_BASE(held) != NULL and cnp.PyArray_Check(held.base):
            held = held.base
        # NumPy will not resize an array that has a weak reference, even with refcheck=False.
        pins.append(PyWeakref_NewRef(held, None))
    elif type(held) is list:
        for column in held:
            secure(column, pins)
    elif isinstance(held, DenseMatrix):
        secure((<DenseMatrix>held).held, pins)
    elif isinstance(held, CsrMatrix):
        (<CsrMatrix>held).own_structure()
        secure(held.data, pins)
    return 0


def protect(Model model not None):
    """Protect a model before its first use. It stays protected while the returned list lives."""
    cdef list pins = []
    secure(model.matrix, pins)
    secure(model.y, pins)
    for option in model.options.values():
        secure(option, pins)
    return pins
