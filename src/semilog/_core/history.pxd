from semilog._core.iterate cimport Iterate
from semilog._core.memory cimport Arena


cdef struct Record:
    long long phase
    double loss
    double optimality
    double time


cdef struct History:
    Record* records
    Py_ssize_t size
    Py_ssize_t capacity
    double began


cdef inline int append(
    History* history, Arena arena, int phase, const Iterate* at, double time
) except -1 nogil:
    cdef Record* records = history.records
    cdef Py_ssize_t k
    if history.size == history.capacity:
        history.records = <Record*>arena.take(4 * (history.size + 4) * sizeof(Record))
        history.capacity = 4 * (history.size + 4)
        for k in range(history.size):
            history.records[k] = records[k]
    history.records[history.size] = Record(phase, at.value, at.optimality, time - history.began)
    history.size += 1
    return 0


cdef inline void amend(History* history, const Iterate* at) noexcept nogil:
    """Make the last record that of the point returned."""
    if history.size:
        history.records[history.size - 1].loss = at.value
        history.records[history.size - 1].optimality = at.optimality
