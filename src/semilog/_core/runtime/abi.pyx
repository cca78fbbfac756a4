"""The enumerations of abi.pxd, for Python."""
