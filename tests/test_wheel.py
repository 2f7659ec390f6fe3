"""The wheel contains every file that the package needs, and its types serve the examples."""

import os
import subprocess
import sys

import pytest

from tests.support.environment import REPOSITORY_ROOT
from tests.support.examples import read_example_sources, write_example_script

ILL_TYPED_SOURCE = """import edgeverify as ev
ev.identfy
ev.Take(b"", "Free")
ev.identify(ev.load_model(), [], b"")[0].accepted + ""
"""


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    pip_install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip_install, "--target", directory, REPOSITORY_ROOT], check=True)
    return directory


@pytest.fixture
def process_options(site_directory, tmp_path):
    """The installed wheel precedes the checkout on the import path, so only packaged files can be found."""
    return {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site_directory)}, "text": True}


def test_installed_wheel_runs_demo_outside_repository(site_directory, process_options):
    script = "import edgeverify; print(edgeverify.__file__)"
    assert subprocess.check_output([sys.executable, "-c", script], **process_options).startswith(str(site_directory))
    stdout = subprocess.check_output([site_directory / "bin" / "edgeverify", "demo"], **process_options)
    assert "ACCEPT ada" in stdout
    assert "REJECT" in stdout
    language_paths = (site_directory / "edgeverify/daemon/languages").glob("*.toml")
    assert {path.stem for path in language_paths} == {"de", "en", "es", "fr", "nl"}


def test_examples_pass_strict_mypy_and_wrong_calls_do_not(site_directory, process_options, tmp_path):
    assert (site_directory / "edgeverify" / "py.typed").is_file()
    sources = read_example_sources() | {"ill_typed": ILL_TYPED_SOURCE}
    script_names = [write_example_script(tmp_path, path, source).name for path, source in sources.items()]
    command = [sys.executable, "-m", "mypy", "--strict", *script_names]
    result = subprocess.run(command, stdout=subprocess.PIPE, **process_options)
    error_locations = [line.split(": error:")[0] for line in result.stdout.splitlines() if ": error:" in line]
    assert error_locations == ["ill_typed.py:2", "ill_typed.py:3", "ill_typed.py:4"], result.stdout
