"""The lock actuator. Four mechanisms return it to the locked state:

1. A child process, the pulse timer, ends each pulse, so a hung or stopped daemon cannot extend one.
2. The pulse timer locks as soon as the daemon exits, for any reason.
3. The daemon locks and exits if the pulse timer exits or misses its acknowledgment deadline.
4. If both are killed, the pin may stay driven. systemd then runs `relock`, which reads only `PIN_CONFIG_FILE`.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec

from edgeverify.common.atomic import write_atomically
from edgeverify.common.errors import EdgeVerifyError, RuntimeDirectoryError
from edgeverify.hardware.gpio import Output, open_output
from edgeverify.hardware.pin_config import PinConfig

PIN_CONFIG_FILE = "lock.json"
ACKNOWLEDGMENT_TIMEOUT_SECONDS = 1.0  # measured from the end of the pulse


class _StoredPinConfig(msgspec.Struct):
    format: int
    pin: PinConfig = msgspec.field(name="wiring")


class LockActuator:
    """Drives `pin`, and saves it in `runtime_directory` for `force_lock`.

    The constructor forks the pulse timer, so call it before starting any thread and before importing numba.
    """

    def __init__(self, pin: PinConfig, runtime_directory: Path) -> None:
        _save_pin_config(pin, runtime_directory / PIN_CONFIG_FILE)
        self._output = open_output(pin, "lock")
        self._unacknowledged_count = 0
        self._acknowledgment_deadline = 0.0
        timer_connection, self._connection = multiprocessing.Pipe()
        self._pulse_timer = multiprocessing.get_context("fork").Process(
            target=self._run_pulse_timer, args=(timer_connection,), daemon=True
        )
        self._pulse_timer.start()
        timer_connection.close()

    def unlock(self, until: float) -> None:
        """Energize the strike until `until`, in `time.monotonic` seconds."""
        self.check_pulse_timer()
        self._connection.send(until)
        self._unacknowledged_count += 1
        self._acknowledgment_deadline = max(until, time.monotonic()) + ACKNOWLEDGMENT_TIMEOUT_SECONDS

    def check_pulse_timer(self) -> None:
        """Raise EdgeVerifyError if the pulse timer has exited or is unresponsive. The caller must then `close`."""
        if not self._pulse_timer.is_alive():
            raise EdgeVerifyError(f"the pulse timer (pid {self._pulse_timer.pid}) has exited: restart the daemon.")
        while self._unacknowledged_count and time.monotonic() > self._acknowledgment_deadline:
            if not self._connection.poll():
                raise EdgeVerifyError(
                    f"the pulse timer (pid {self._pulse_timer.pid}) sent no acknowledgment within "
                    f"{ACKNOWLEDGMENT_TIMEOUT_SECONDS:g} s of the pulse end: restart the daemon."
                )
            self._connection.recv()
            self._unacknowledged_count -= 1

    def close(self) -> None:
        """Kill the pulse timer and lock. Any later `unlock` raises."""
        self._pulse_timer.kill()
        self._pulse_timer.join()
        self._output.set_active(False)

    def _run_pulse_timer(self, connection: Connection) -> None:
        self._connection.close()  # the inherited copy would prevent EOF when the daemon exits
        os.setsid()  # signals to the daemon's process group, such as SIGTSTP, must not reach this process
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        for signal_number in (signal.SIGUSR1, signal.SIGUSR2):  # the dry-run inputs
            signal.signal(signal_number, signal.SIG_IGN)
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                _drive_pulse(self._output, connection.recv(), connection)
                connection.send("locked")


def _drive_pulse(output: Output, until: float, connection: Connection) -> None:
    if until <= time.monotonic():  # the command expired before it was received
        return
    try:
        output.set_active(True)
        connection.poll(max(until - time.monotonic(), 0))  # returns early on EOF, when the daemon exits
    finally:
        output.set_active(False)


def _save_pin_config(pin: PinConfig, path: Path) -> None:
    # `pin` may be a subclass with more fields, which are not stored.
    content = msgspec.json.encode(_StoredPinConfig(1, PinConfig(line=pin.line, active_low=pin.active_low)))
    try:
        if not path.exists() or path.read_bytes() != content:
            write_atomically(path, content)
    except OSError as error:
        raise RuntimeDirectoryError(f"cannot write {path} ({error.strerror}), which `relock` needs") from None


def force_lock(runtime_directory: Path) -> PinConfig | None:
    """Drive the pin saved in `runtime_directory` to its locked level and return it, or None if none is saved."""
    path = runtime_directory / PIN_CONFIG_FILE
    try:
        pin = msgspec.json.decode(path.read_bytes(), type=_StoredPinConfig).pin
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise EdgeVerifyError(f"cannot read {path} ({error}): cut the strike's power, and check the door.") from None
    open_output(pin, "lock")
    return pin
