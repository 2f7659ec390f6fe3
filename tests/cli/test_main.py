"""Help, version and the imports of each command."""

import subprocess
import sys
from importlib import metadata

import pytest

from edgeverify.cli.main import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(run_cli, command):
    result = run_cli(command, "--help")
    assert (result.exit_code, result.stdout.split()[:3]) == (0, ["Usage:", "edgeverify", command])


def test_version_matches_package_metadata(run_cli):
    assert run_cli("--version").stdout == f"edgeverify {metadata.version('edgeverify')}\n"


@pytest.mark.parametrize(
    "command", ["--help", "list", "status", "relock", "history", "pause", "resume", "disable ada", "remove ada"]
)
def test_light_commands_import_neither_numba_nor_numpy(enrolled_state_directory, command):
    arguments = [sys.executable, "-X", "importtime", "-m", "edgeverify", *command.split()]
    import_log = subprocess.run(arguments, capture_output=True, text=True).stderr
    imported_modules = {line.split("|")[-1].strip() for line in import_log.splitlines()}
    assert "typer" in imported_modules
    assert "Traceback" not in import_log
    assert not imported_modules & {"numba", "numpy", "sounddevice"}
