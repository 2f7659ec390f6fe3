"""`edgeverify relock`."""

from edgeverify.cli import options
from edgeverify.common.service_paths import get_runtime_directory
from edgeverify.hardware.lock import force_lock


def run_command(state_directory: options.StateOption = None, runtime_directory: options.RuntimeOption = None) -> None:
    """Drive the lock's GPIO line to its locked level, with the pin settings that the daemon saved at startup."""
    runtime_directory = runtime_directory or get_runtime_directory(state_directory)
    pin = force_lock(runtime_directory)
    print(f"Locked {pin.line}." if pin else f"No daemon has used {runtime_directory}, so there is no line to lock.")
