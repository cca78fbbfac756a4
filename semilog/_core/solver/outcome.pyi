from enum import IntEnum

import numpy as np

Status: type[IntEnum]
Remark: type[IntEnum]
Uniqueness: type[IntEnum]
Phase: type[IntEnum]
OUTCOME: np.dtype[np.void]
RECORD: np.dtype[np.void]
