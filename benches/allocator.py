"""Gives the peers a fair allocator.

By default glibc returns large blocks to the system, so PyTorch spends most of a large step on page faults. strew keeps its freed
buffers and has none. A user can have the same for one `LD_PRELOAD` of tcmalloc, so it is no credit to strew.
"""

import ctypes
import platform

M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(M_MMAP_MAX, 0)
