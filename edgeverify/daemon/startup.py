"""The startup sequence, ordered to keep the door locked: validate the inputs, claim the lock pin, load the rest."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path

from edgeverify.common.directory_lock import lock_directory
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.daemon.config import DaemonConfig, load_config
from edgeverify.daemon.loudspeaker import validate_speech
from edgeverify.daemon.mqtt import MqttPublisher
from edgeverify.daemon.pause import PauseControl
from edgeverify.hardware.gpio import open_level_input
from edgeverify.hardware.lock import LockActuator
from edgeverify.ipc.messages import SOCKET_FILE
from edgeverify.model.model import Model
from edgeverify.schema.prompts import new_prompt
from edgeverify.storage.model_files import load_model

SHUTDOWN_TIMEOUT_SECONDS = 5.0


def load_dependencies(config_path: Path, state_directory: Path) -> tuple[DaemonConfig, Model, MqttPublisher | None]:
    """Load the configuration and validate everything that it names, without using hardware or the network."""
    config = load_config(config_path)
    try:
        if config.loudspeaker:
            validate_speech(config.loudspeaker)
        publisher = MqttPublisher(config.mqtt, has_strike=config.lock is not None) if config.mqtt else None
    except EdgeVerifyError as error:
        raise EdgeVerifyError(f"{config_path}: {error}") from None
    try:
        model = load_model(config.door.model, state_directory)
        for mode in config.policy.required_modes:
            model.get_mode_calibration(mode, config.door.llr_only)
    except EdgeVerifyError as error:
        raise EdgeVerifyError(f"{config_path}: [door] model: {error}") from None
    return config, model, publisher


def run_daemon(
    config_path: Path,
    state_directory: Path,
    runtime_directory: Path,
    *,
    generate_prompt: Callable[[], str] = new_prompt,
) -> None:
    """Run the door until SIGTERM or SIGINT. Raises EdgeVerifyError on a fatal fault, with the door locked.

    `generate_prompt` is for tests. Predictable prompts allow replay attacks, so no option, configuration key or
    environment variable may select it.
    """
    config, model, publisher = load_dependencies(config_path, state_directory)
    state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    runtime_directory.mkdir(mode=0o750, parents=True, exist_ok=True)
    socket_path = runtime_directory / SOCKET_FILE
    with contextlib.ExitStack() as stack:
        # A second daemon would double the daily failure limit and overwrite the saved pin configuration.
        for directory in {state_directory.resolve(), runtime_directory.resolve()}:
            try:
                stack.enter_context(lock_directory(directory, blocking=False))
            except BlockingIOError:
                raise EdgeVerifyError(f"a daemon is already running on {directory}: stop it first.") from None
        actuator = None
        if config.lock:
            actuator = stack.enter_context(contextlib.closing(LockActuator(config.lock, runtime_directory)))
        pause = PauseControl(state_directory, open_level_input(config.pause, "pause") if config.pause else None)
        if publisher:
            stack.enter_context(contextlib.closing(publisher)).start_client(pause.set_requested)
        _create_socket_symlink(state_directory / SOCKET_FILE, socket_path)

        from edgeverify.daemon.loop import Daemon  # imports numba, so it must follow the pulse timer's fork

        daemon = Daemon(config, state_directory, model, actuator, pause, publisher, generate_prompt)
        stop_event = threading.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: stop_event.set())
        stack.callback(_schedule_forced_exit)
        daemon.run_until_stopped(socket_path, stop_event)


def _create_socket_symlink(link_path: Path, socket_path: Path) -> None:
    """Let clients find `socket_path` from the state directory. A failure, such as a full disk, is not fatal."""
    if link_path.resolve() != socket_path.resolve():
        with contextlib.suppress(OSError):
            link_path.unlink(missing_ok=True)
            link_path.symlink_to(socket_path.resolve())


def _schedule_forced_exit() -> None:
    """Exit with status 2 after `SHUTDOWN_TIMEOUT_SECONDS`, in case a thread is blocked in a sound driver."""
    timer = threading.Timer(SHUTDOWN_TIMEOUT_SECONDS, os._exit, [2])
    timer.daemon = True
    timer.start()
