"""Returns freed heap memory to the operating system."""

import ctypes


def release_free_memory() -> None:
    """Call glibc's `malloc_trim`, since `free` keeps most pages resident. Other C libraries have no such function."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(ctypes.c_size_t(0))
