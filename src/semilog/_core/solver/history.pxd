# The record of a solve, a row for each iteration.

from semilog._core.runtime.memory cimport Arena
from semilog._core.solver.outcome cimport Record


cdef enum:
    FIRST_RECORDS = 16  # enough for nearly any small solve
    RECORDS_GROWTH = 4


cdef struct History:
    Record* records
    Py_ssize_t size
    Py_ssize_t capacity


cdef inline int append(History* history, Arena arena, Record record) except -1 nogil:
    cdef Record* records = history.records
    cdef Py_ssize_t k, capacity = FIRST_RECORDS + RECORDS_GROWTH * history.size
    if history.size == history.capacity:
        history.records = <Record*>arena.take(capacity * sizeof(Record))
        history.capacity = capacity
        for k in range(history.size):
            history.records[k] = records[k]
    history.records[history.size] = record
    history.size += 1
    return 0


cdef inline void amend(History* history, double loss, double optimality) noexcept nogil:
    """The point of the last record has moved since."""
    if history.size:
        history.records[history.size - 1].loss = loss
        history.records[history.size - 1].optimality = optimality
