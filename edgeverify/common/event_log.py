"""The daemon's event log: one JSON line per event on standard output, which journald stores."""

import contextlib
import json
import os
from datetime import datetime

import msgspec

_STDOUT_DESCRIPTOR = 1


def log_event(entry: object) -> None:
    """Write `entry`, a struct or a dict, and the time as a JSON line. Only non-printable characters are escaped."""
    timestamp = datetime.now().astimezone().isoformat(timespec="milliseconds")
    text = json.dumps({**msgspec.to_builtins(entry), "time": timestamp}, ensure_ascii=False)
    line = "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in text)
    with contextlib.suppress(OSError):  # a full or closed log must not stop the daemon
        # One unbuffered write, because the daemon and its pulse timer share this descriptor.
        os.write(_STDOUT_DESCRIPTOR, f"{line}\n".encode())
