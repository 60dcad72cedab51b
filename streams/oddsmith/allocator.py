"""Makes allocating cheap, in the commands. A program that imports the library is left as it is.

Every batch allocates and frees megabytes. glibc hands those back to the system at once, and faulting them in
again for the next batch costs up to a fifth of all our CPU time.
"""

import atexit
import ctypes
import gc
import os
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_BYTES = {_TRIM_THRESHOLD: 128 << 20, _TOP_PAD: 16 << 20, _MMAP_THRESHOLD: 32 << 20}


def tune_memory() -> None:
    # Loading numba makes a great many objects, which Python would search for garbage again and again.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    # BLAS starts a thread for each core as it loads, and they spin. Our matrices are too small for them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if platform.libc_ver()[0] == "glibc":
        for parameter, size in _BYTES.items():
            ctypes.CDLL(None).mallopt(parameter, size)
