from threading import RLock

has_openmp: bool
no_fork: RLock

def max_threads() -> int: ...
def cores() -> int: ...
