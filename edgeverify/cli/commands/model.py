"""`edgeverify model`."""

import contextlib
import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import typer
from rich import progress
from rich.console import Console

from edgeverify.backends.onnx_extractor import require_runtime
from edgeverify.cli import options
from edgeverify.cli.views.tables import print_table
from edgeverify.common import service_paths
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.paths import get_state_directory
from edgeverify.common.text import escape_control_characters
from edgeverify.daemon.config import load_config
from edgeverify.installation import installer
from edgeverify.installation.download import HubFile, download_file
from edgeverify.ipc.client import find_daemon
from edgeverify.storage.installed_models import CAMPPLUS, SHIPPED_MODELS, is_installable_name, read_model_index
from edgeverify.storage.model_files import load_model

_MAX_FILE_BYTES = 2**30


class _ModelStatus(msgspec.Struct):
    name: str
    selected: bool
    status: Literal["ready", "uncalibrated", "not-installed", "fault"]
    fault: str | None = None


def run_command(
    action: Annotated[Literal["install", "list", "remove"], typer.Argument(metavar="install|list|remove")],
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help=f"{CAMPPLUS}, or a name of your own.")] = None,
    file_path: Annotated[
        Path | None, typer.Option("--file", metavar="PATH", help="An ONNX file to install, in place of a download.")
    ] = None,
    state_directory: options.StateOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Install and select a second-pass model, list the models, or remove one.

    `install NAME` only selects NAME if it is already present, as `default` is.
    """
    if (name is None) != (action == "list"):
        raise EdgeVerifyError(f"`model {action}` {'takes no name: omit it' if name else 'needs a name: add one'}")
    if file_path and action != "install":
        raise EdgeVerifyError("only `model install` takes --file: omit it")
    if as_json and action != "list":
        raise EdgeVerifyError("only `model list` takes --json: omit it")
    data = _read_model_file(file_path) if file_path else None  # first, since the service user may be unable to read it
    directory = get_state_directory(state_directory)
    is_service = service_paths.is_service_selected(state_directory) or (
        directory.resolve() == service_paths.SERVICE_STATE_DIRECTORY
    )
    if is_service:
        directory = service_paths.SERVICE_STATE_DIRECTORY
        _switch_to_owner(directory)
    if name is None:
        _print_models(directory, as_json)
        return
    if action == "install":
        _install_model(directory, name, data)
    else:
        installer.remove_model(directory, name)
        print(f"Removed {name}.")
    _print_selection(directory, is_service)


def _read_model_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise EdgeVerifyError(f"{path}: {error.strerror}: give the path of an ONNX file") from None
    if not 0 < len(data) <= _MAX_FILE_BYTES:
        raise EdgeVerifyError(f"{path} is {'larger than 1 GiB' if data else 'empty'}: give an ONNX embedding model")
    return data


def _switch_to_owner(directory: Path) -> None:
    """Permanently become the owner of `directory`: the daemon could not read files that root had created."""
    status = directory.stat()
    if os.geteuid() == status.st_uid:
        return
    if os.geteuid() != 0:
        raise EdgeVerifyError(
            "the door service's models need root privileges: run this with sudo, or select another store with --state"
        )
    os.setgroups([])
    os.setgid(status.st_gid)
    os.setuid(status.st_uid)


def _install_model(directory: Path, name: str, data: bytes | None) -> None:
    if not is_installable_name(name) and (data is not None or name not in SHIPPED_MODELS):
        raise EdgeVerifyError(
            f"{name!r} cannot name an installed model: use up to 64 letters, digits, - and _, "
            f"other than {' and '.join(SHIPPED_MODELS)}"
        )
    if name not in SHIPPED_MODELS:
        require_runtime()
    if data is None and _get_model_status(directory, name).status in ("ready", "uncalibrated"):
        installer.select_model(directory, name)
        return
    if data is None and name != CAMPPLUS:
        raise EdgeVerifyError(f"only {CAMPPLUS} can be downloaded: give --file PATH to install {name}")
    installer.install_model(directory, name, data or _download_with_progress(installer.CAMPPLUS_FILE))
    print(f"Installed {name}.")


def _download_with_progress(file: HubFile) -> bytes:
    print(escape_control_characters(f"Downloading {file.url} ({file.size / 1e6:.0f} MB)."))
    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    with progress.Progress(*columns, console=Console()) as display:
        task = display.add_task("", total=file.size)
        return download_file(file, lambda byte_count: display.update(task, completed=byte_count))


def _get_model_status(directory: Path, name: str) -> _ModelStatus:
    index = read_model_index(directory)
    is_selected = name == index.selected
    if name not in (*SHIPPED_MODELS, *index.models):
        return _ModelStatus(name, is_selected, "not-installed")
    try:
        model = load_model(name, directory)
    except EdgeVerifyError as error:
        return _ModelStatus(name, is_selected, "fault", str(error))
    is_calibrated = model.calibration.get_modes(llr_only=not model.speaker_networks)
    return _ModelStatus(name, is_selected, "ready" if is_calibrated else "uncalibrated")


def _print_models(directory: Path, as_json: bool) -> None:
    names = dict.fromkeys([*SHIPPED_MODELS, CAMPPLUS, *read_model_index(directory).models])
    statuses = [_get_model_status(directory, name) for name in names]
    if as_json:
        print(msgspec.json.encode(statuses).decode())
        return
    print_table([("model", "status", ""), *((row.name, row.status, "selected" * row.selected) for row in statuses)])
    for fault in dict.fromkeys(row.fault for row in statuses if row.fault):
        print(escape_control_characters(fault))


def _print_selection(directory: Path, is_service: bool) -> None:
    """Print the selected model, and each step that remains before it is in use."""
    name = read_model_index(directory).selected
    print(escape_control_characters(f"The model of {directory} is {name}. Profiles need no new enrollment."))
    if _get_model_status(directory, name).status == "uncalibrated":
        print("It verifies nobody until `edgeverify calibrate` has fitted it to your recordings.")
    with contextlib.suppress(EdgeVerifyError):
        config_path = service_paths.SERVICE_CONFIG_PATH
        if is_service and (configured_name := load_config(config_path).door.model) not in (None, name):
            print(f"The door does not use it: delete the line model = {configured_name!r} from {config_path}.")
    with contextlib.suppress(EdgeVerifyError):
        if find_daemon(directory):
            command = ": sudo systemctl restart edgeverify" if is_service else "."
            print(f"The running daemon keeps its model until you restart it{command}")
