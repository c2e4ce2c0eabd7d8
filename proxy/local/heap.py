"""Gives freed memory back to the system.

When large entries replace small ones, glibc keeps the pages that the small ones left, and the process would
grow to twice its cache. Other C libraries lack the call, and do not need it.
"""

import ctypes
from collections.abc import Callable

trim: Callable[[int], int] = getattr(ctypes.CDLL(None), "malloc_trim", int)
