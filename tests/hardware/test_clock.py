"""The clock's trust rule, against the values that adjtimex(2) returns."""

import ctypes
import subprocess
from types import SimpleNamespace

import pytest

from edgeverify.hardware import clock
from tests.support.environment import require_programs

TIME_OK = 0
TIME_ERROR = 5
BOOT_ERROR_MICROSECONDS = 16_000_000


@pytest.fixture
def set_kernel_state(monkeypatch):
    def set_kernel_state(clock_state, estimated_error):
        def read_timex(reference):
            reference._obj.esterror = estimated_error
            return clock_state

        monkeypatch.setattr(clock, "_libc", SimpleNamespace(adjtimex=read_timex))

    monkeypatch.setattr(clock, "_was_synchronized", False)
    return set_kernel_state


@pytest.mark.parametrize(
    ("clock_state", "estimated_error", "is_trusted"),
    [
        pytest.param(TIME_ERROR, BOOT_ERROR_MICROSECONDS, False, id="boot-without-network"),
        pytest.param(-1, 0, False, id="call-denied"),
        pytest.param(TIME_OK, 0, True, id="synchronized"),
        pytest.param(TIME_ERROR, 0, True, id="nine-hours-without-ntp"),
        pytest.param(TIME_ERROR, 250, True, id="chrony-without-rtcsync"),
    ],
)
def test_new_process_trusts_clock_that_was_synchronized(set_kernel_state, clock_state, estimated_error, is_trusted):
    set_kernel_state(clock_state, estimated_error)
    assert (clock.get_trusted_time() is not None) == is_trusted


def test_clock_stays_trusted_after_ntp_client_resets_its_state(set_kernel_state):
    set_kernel_state(TIME_OK, 0)
    clock.get_trusted_time()
    set_kernel_state(TIME_ERROR, BOOT_ERROR_MICROSECONDS)
    assert clock.get_trusted_time() is not None


def test_struct_layout_matches_system_header():
    require_programs("gcc")
    source = f"""#include <stddef.h>
        #include <sys/timex.h>
        _Static_assert(offsetof(struct timex, esterror) == {clock._Timex.esterror.offset}, "offset");
        _Static_assert(sizeof(struct timex) <= {ctypes.sizeof(clock._Timex)}, "size");"""
    assert subprocess.run(["gcc", "-fsyntax-only", "-xc", "-"], input=source, text=True).returncode == 0
