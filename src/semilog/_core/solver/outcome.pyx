"""The enumerations and records of outcome.pxd, for Python."""

import numpy as np

cdef Outcome outcome
cdef Record record

OUTCOME, RECORD = [
    np.dtype([(name, "f8" if type(value) is float else "i8") for name, value in fields.items()])
    for fields in (<dict>outcome, <dict>record)
]
