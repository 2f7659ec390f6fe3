"""Wall-clock synchronization status. Without a real-time clock, a Pi boots with the time of its last shutdown."""

import ctypes
import time
from datetime import datetime

_TIME_ERROR = 5  # the result of adjtimex(2) while STA_UNSYNC is set
_UNSYNCHRONIZED_ERROR_MICROSECONDS = 16_000_000  # the kernel's value of `esterror` at boot

_was_synchronized = False


class _Timex(ctypes.Structure):
    """The start of `struct timex`, padded beyond its size. With `modes` 0, adjtimex(2) only reads."""

    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("esterror", ctypes.c_long),
        ("padding", ctypes.c_byte * 512),
    )


_libc = ctypes.CDLL(None)


def get_trusted_time() -> datetime | None:
    """Return the local time, or None unless an NTP client has synchronized the kernel clock since boot."""
    global _was_synchronized
    _was_synchronized = _was_synchronized or _is_clock_synchronized()  # chrony resets `esterror` without a source
    time.tzset()  # applies a time zone that was set after this process started
    return datetime.now() if _was_synchronized else None


def _is_clock_synchronized() -> bool:
    # STA_UNSYNC is not sufficient: the kernel sets it after nine hours without an update, and chrony clears it only
    # with `rtcsync`. NTP clients also set `esterror`, which the kernel does not age.
    timex = _Timex(esterror=_UNSYNCHRONIZED_ERROR_MICROSECONDS)
    clock_state = _libc.adjtimex(ctypes.byref(timex))
    return bool(clock_state >= 0 and (clock_state < _TIME_ERROR or timex.esterror < _UNSYNCHRONIZED_ERROR_MICROSECONDS))
