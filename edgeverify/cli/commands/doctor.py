"""`edgeverify doctor`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from edgeverify.cli import options
from edgeverify.cli.exit_codes import EXIT_FAILURE
from edgeverify.cli.hints import format_error
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.paths import get_state_directory
from edgeverify.common.service_paths import SERVICE_CONFIG_PATH, SERVICE_STATE_DIRECTORY, is_service_selected
from edgeverify.common.text import escape_control_characters
from edgeverify.daemon import diagnostics
from edgeverify.daemon.config import DaemonConfig, DoorConfig, load_config
from edgeverify.daemon.diagnostics import CheckResult
from edgeverify.enrollment.capture import accepts_narrowband
from edgeverify.ipc.client import find_daemon
from edgeverify.schema.modes import DEFAULT_MODE
from edgeverify.storage.model_files import load_model


def run_command(
    config_path: Annotated[
        Path | None,
        typer.Option("--config", metavar="FILE", help=f"The daemon's configuration. Default: {SERVICE_CONFIG_PATH}."),
    ] = None,
    device: options.DeviceOption = None,
    state_directory: options.StateOption = None,
) -> None:
    """Check the microphone, loudspeaker, GPIO lines, permissions, clock, model and speed. Exits 1 if any check fails.

    It never drives a pin. Without a configuration it checks the default microphone and model.
    """
    config_path = config_path or (SERVICE_CONFIG_PATH if SERVICE_CONFIG_PATH.exists() else None)
    config = load_config(config_path) if config_path else None
    local_directory = get_state_directory(state_directory)
    daemon_directory = SERVICE_STATE_DIRECTORY if is_service_selected(state_directory) else local_directory

    # The checks are generators, so each runs only when its results are printed.
    checks = {"microphone": _check_microphone(state_directory, daemon_directory, device, config)}
    if config and config.loudspeaker:
        checks["loudspeaker"] = diagnostics.check_loudspeaker(config.loudspeaker)
    if config:
        checks |= {role: diagnostics.check_gpio_line(role, pin) for role, pin in config.pins.items()}
    checks["permissions"] = diagnostics.check_permissions(daemon_directory, config_path, config)
    checks["clock"] = diagnostics.check_clock()
    checks["model"] = _check_model(daemon_directory, config.door if config else DoorConfig())

    has_failed = False
    for component, results in checks.items():
        for severity, message in _convert_errors_to_failures(results):
            print(f"{severity:<5}{component:<12}{escape_control_characters(message)}", flush=True)
            has_failed |= severity == "FAIL"
    raise typer.Exit(EXIT_FAILURE if has_failed else 0)


def _check_microphone(
    state_directory: Path | None, daemon_directory: Path, device: str | None, config: DaemonConfig | None
) -> Iterator[CheckResult]:
    try:
        daemon = find_daemon(state_directory)
    except EdgeVerifyError as error:
        daemon = None
        yield CheckResult("warn", format_error(error))
    if daemon:
        status = daemon.get_status()
        yield CheckResult("ok", f"the daemon is using {status.microphone!r}. To check its signal, stop it first.")
        yield from (CheckResult("FAIL", f"the daemon reports: {fault}") for fault in status.faults)
        return
    allow_narrowband = False
    with suppress(EdgeVerifyError, OSError):  # _check_model reports it
        model = load_model(config.door.model if config else None, daemon_directory)
        allow_narrowband = accepts_narrowband(model, config.door.mode if config else DEFAULT_MODE)
    if config:
        device = device or config.microphone.device
    yield from diagnostics.check_microphone(device, config.microphone.channel if config else 1, allow_narrowband)


def _check_model(state_directory: Path, door_config: DoorConfig) -> Iterator[CheckResult]:
    if state_directory.exists() and not os.access(state_directory, os.R_OK | os.X_OK):
        yield CheckResult("warn", "checking the built-in model: run this with sudo to check the service's own model.")
        model = load_model()
    else:
        model = load_model(door_config.model, state_directory)
    yield from diagnostics.check_model(model, door_config.llr_only)


def _convert_errors_to_failures(results: Iterator[CheckResult]) -> Iterator[CheckResult]:
    try:
        yield from results
    except (EdgeVerifyError, OSError) as error:
        yield CheckResult("FAIL", format_error(error))
