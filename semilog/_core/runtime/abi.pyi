from enum import IntEnum

LossKind: type[IntEnum]
PairKind: type[IntEnum]
