from enum import IntEnum

Algorithm: type[IntEnum]
