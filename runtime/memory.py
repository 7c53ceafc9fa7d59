"""Making room for many threads in a process whose address space is limited, as by `ulimit -v`."""

import resource
import threading

_STACK_BYTES = 1024 * 1024
_M_ARENA_MAX = -8  # from glibc's malloc.h


def fit_threads_to_limit() -> None:
    """Call it before any thread starts. It affects the whole process.

    Each thread reserves 8 MB for its stack, and glibc reserves 64 MB for each of up to eight
    heaps to a core. Little of that is ever used, but all of it counts against the limit.
    """
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        return
    import ctypes

    threading.stack_size(_STACK_BYTES)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
