"""Keeps freed memory for reuse.

Every batch allocates and frees megabytes. glibc hands those back to the system at once, and faulting them in
again for the next batch costs up to a fifth of all our CPU time.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_BYTES = {_TRIM_THRESHOLD: 128 << 20, _TOP_PAD: 16 << 20, _MMAP_THRESHOLD: 32 << 20}


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        for parameter, size in _BYTES.items():
            ctypes.CDLL(None).mallopt(parameter, size)
