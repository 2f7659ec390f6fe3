"""`edgeverify model`, and loading what it installs. Downloads come from a local server."""

import dataclasses
import hashlib
import http.server
import json
import os
import threading

import msgspec
import numpy as np
import pytest

from edgeverify import EdgeVerifyError, load_model
from edgeverify.backends import onnx_extractor
from edgeverify.common import service_paths
from edgeverify.installation import installer
from edgeverify.installation.download import download_file
from edgeverify.model.calibration import CalibrationOverrides, ModeOverrides
from edgeverify.storage import calibration_files, model_files
from edgeverify.storage.installed_models import get_model_path, read_model_index
from edgeverify.storage.model_paths import compute_model_hash

HUB_PATH = "/csukuangfj/speaker-embedding-models/resolve/0743f30/" + installer.CAMPPLUS_FILE.name


class HubHandler(http.server.BaseHTTPRequestHandler):
    """Redirects `HUB_PATH` to the content, as the hub does."""

    def do_GET(self):
        self.server.requested_paths.append(self.path)
        if self.path == HUB_PATH:
            self.send_response(302)
            self.send_header("Location", "/content")
            self.end_headers()
        elif self.server.content is None:
            self.send_error(403)
        else:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.content = None
        server.requested_paths = []
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def other_model_path(campplus_path, tmp_path):
    """Another embedding model: CAM++ with the sign of half of its output layer's weights inverted."""
    data = bytearray(campplus_path.read_bytes())
    tensor_size = 192 * 1024 * 4
    start = data.index(b"\x4a\x80\x80\x30") + 4  # protobuf field `raw_data`, with a length of `tensor_size`
    np.frombuffer(data, np.uint8)[start + 3 : start + tensor_size // 2 : 4] ^= 0x80
    (tmp_path / "other.onnx").write_bytes(data)
    return tmp_path / "other.onnx"


@pytest.fixture
def packaged_calibration(campplus, model, tmp_path, monkeypatch):
    """Replaces campplus's calibration with the built-in model's numbers, so that tests are independent of refits."""
    calibration = msgspec.structs.replace(model.calibration, model_hash=campplus.hash, llr_only={})
    calibration_files.write_model_calibration(tmp_path / "calibration.json", calibration)
    get_directory = model_files.get_model_directory
    monkeypatch.setattr(
        model_files, "get_model_directory", lambda name: tmp_path if name == "campplus" else get_directory(name)
    )


def pin_content(content):
    return dataclasses.replace(installer.CAMPPLUS_FILE, size=len(content), sha256=hashlib.sha256(content).hexdigest())


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_statuses(run_cli):
    return {row["name"]: row["status"] for row in json.loads(run_cli("model", "list", "--json").stdout)}


def assert_error(result, expected_message):
    [line] = result.stderr.splitlines()
    assert result.exit_code == 2
    assert expected_message in line


def store_rate(state_directory, model_hash, rate):
    overrides = {"challenge": ModeOverrides(default_rate=rate)}
    path = calibration_files.get_user_calibration_path(state_directory, model_hash)
    calibration_files.write_user_calibration(path, CalibrationOverrides(model_hash, overrides, overrides))


def load_rate(state_directory, llr_only=False):
    return load_model(state=state_directory).get_mode_calibration("challenge", llr_only).default_rate


def test_download_reports_progress_and_returns_verified_content(hub):
    hub.content = os.urandom(200_000)
    byte_counts = []
    assert download_file(pin_content(hub.content), byte_counts.append) == hub.content
    assert len(byte_counts) > 2
    assert byte_counts[-1] == 200_000
    assert hub.requested_paths == [HUB_PATH, "/content"]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [(None, "403"), (b"mod", "after 3 of 5 bytes"), (b"MODEL", "SHA-256"), (b"model+", "SHA-256")],
)
def test_failed_download_writes_nothing(hub, content, expected_message, run_cli, state_directory, monkeypatch):
    monkeypatch.setattr(onnx_extractor, "find_spec", bool)
    monkeypatch.setattr(installer, "CAMPPLUS_FILE", pin_content(b"model"))
    hub.content = content
    result = run_cli("model", "install", "campplus")
    assert_error(result, expected_message)
    assert "--file" in result.stderr
    assert not state_directory.exists()


def test_download_installs_selects_repairs_and_removes(
    hub, campplus_path, run_cli, state_directory, model, monkeypatch
):
    hub.content = campplus_path.read_bytes()
    monkeypatch.setattr(installer, "CAMPPLUS_FILE", pin_content(hub.content))
    assert "Installed campplus" in run_cli("model", "install", "campplus").stdout
    installed = load_model(state=state_directory)
    assert (installed.name, installed.second_pass.dimension) == ("campplus", 192)
    assert installed.hash == compute_model_hash(None, state_directory) == load_model("campplus").hash != model.hash
    assert installed.calibration.llr_only == model.calibration.llr_only
    assert installed.first_pass_calibration == model.calibration
    assert load_model().hash == load_model("default", state_directory).hash == model.hash

    run_cli("model", "install", "default")
    assert load_model(state=state_directory).second_pass is None
    run_cli("model", "install", "campplus")
    assert (load_model(state=state_directory).name, hub.requested_paths.count(HUB_PATH)) == ("campplus", 1)

    [path] = state_directory.glob("models/*")
    path.write_bytes(b"damaged")
    assert run_cli("model", "install", "campplus").exit_code == 0
    assert path.read_bytes() == hub.content

    assert run_cli("model", "remove", "campplus").exit_code == 0
    assert (load_model(state=state_directory).hash, path.exists()) == (model.hash, False)
    assert_error(run_cli("model", "remove", "campplus"), "not installed")


def test_another_export_of_campplus_has_the_same_hash(campplus, campplus_path, run_cli, state_directory, tmp_path):
    (tmp_path / "a.onnx").write_bytes(campplus_path.read_bytes() + b"\x32\x01a")  # protobuf field `doc_string`
    assert run_cli("model", "install", "campplus", "--file", tmp_path / "a.onnx").exit_code == 0
    assert load_model(state=state_directory).hash == campplus.hash


@pytest.mark.usefixtures("packaged_calibration")
def test_other_model_needs_its_own_name_and_calibration(campplus, campplus_state_directory, other_model_path, run_cli):
    initial_files = read_files(campplus_state_directory)
    assert_error(run_cli("model", "install", "campplus", "--file", other_model_path), "another name")
    assert read_files(campplus_state_directory) == initial_files
    assert "calibrate" in run_cli("model", "install", "mine", "--file", other_model_path).stdout
    other = load_model(state=campplus_state_directory)
    assert (other.name, other.calibration.fused) == ("mine", {})
    assert other.hash != campplus.hash
    assert list_statuses(run_cli) == dict.fromkeys(["default", "classic", "campplus"], "ready") | {
        "mine": "uncalibrated"
    }


@pytest.mark.parametrize("size", [0, 100, 5_000_000])
def test_invalid_file_changes_nothing(size, campplus_path, campplus_state_directory, run_cli, tmp_path):
    initial_files = read_files(campplus_state_directory)
    (tmp_path / "a.onnx").write_bytes(campplus_path.read_bytes()[:size])
    assert_error(run_cli("model", "install", "mine", "--file", tmp_path / "a.onnx"), "ONNX")
    assert read_files(campplus_state_directory) == initial_files


@pytest.mark.parametrize("fault", ["is missing", "is damaged", "needs onnxruntime", "is corrupt"])
def test_unusable_model_is_a_named_fault(
    fault, enrolled_state_directory, campplus_state_directory, run_cli, monkeypatch
):
    from edgeverify.demo.clips import get_clip_path

    directory = campplus_state_directory
    path = get_model_path(directory, read_model_index(directory).models["campplus"].sha256)
    {
        "is missing": path.unlink,
        "is damaged": lambda: os.truncate(path, 1000),
        "needs onnxruntime": lambda: monkeypatch.setattr(onnx_extractor, "find_spec", lambda _: None),
        "is corrupt": lambda: (directory / "models.json").write_text("{"),
    }[fault]()
    assert_error(run_cli("verify", get_clip_path("ada-free")), fault)
    listing = run_cli("model", "list")
    assert fault in listing.stdout + listing.stderr
    assert load_model("default", directory).name == "default"


@pytest.mark.usefixtures("packaged_calibration")
@pytest.mark.parametrize("rate", [1e-5, 0.01])
def test_rate_chosen_for_built_in_model_carries_over(rate, campplus_state_directory, model):
    store_rate(campplus_state_directory, model.hash, rate)
    assert load_rate(campplus_state_directory) == load_rate(campplus_state_directory, llr_only=True) == rate


@pytest.mark.usefixtures("packaged_calibration")
def test_change_of_model_never_loosens_rate(campplus_state_directory, campplus, model, run_cli):
    store_rate(campplus_state_directory, campplus.hash, 1e-4)
    run_cli("model", "install", "default")
    assert load_rate(campplus_state_directory) == 1e-4
    store_rate(campplus_state_directory, model.hash, 1e-5)
    run_cli("model", "install", "campplus")
    assert load_rate(campplus_state_directory) == 1e-5


def test_model_that_is_not_installed_is_an_error(run_cli, state_directory):
    assert list_statuses(run_cli) == {"default": "ready", "classic": "ready", "campplus": "not-installed"}
    with pytest.raises(EdgeVerifyError, match="model install campplus"):
        load_model("campplus", state_directory)
    assert not state_directory.exists()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("install", "needs a name"),
        ("list campplus", "takes no name"),
        ("install mine", "--file"),
        ("install ../mine", "cannot name"),
        (f"install default --file {__file__}", "cannot name"),
        ("install mine --file absent.onnx", "No such file"),
        ("remove default", "not installed"),
    ],
)
def test_invalid_arguments_give_one_error_line(arguments, expected_message, run_cli, hub, monkeypatch):
    monkeypatch.setattr(onnx_extractor, "find_spec", bool)
    assert_error(run_cli("model", *arguments.split(maxsplit=3)), expected_message)
    assert hub.requested_paths == []


def test_installed_service_is_addressed_as_its_user(run_cli, state_directory, tmp_path, monkeypatch):
    service_directory = tmp_path / "service"
    service_directory.mkdir()
    if os.geteuid() == 0:
        os.chown(service_directory, 990, 990)
    owner = service_directory.stat()
    config_path = tmp_path / "door.toml"
    config_path.write_text(
        '[door]\nmode = "phrase"\nmodel = "default"\n[microphone]\ndevice = "a"\n[lock]\nline = "dry-run"'
    )
    monkeypatch.delenv("EDGEVERIFY_STATE")
    monkeypatch.setattr(service_paths, "SERVICE_RUNTIME_DIRECTORY", tmp_path)
    monkeypatch.setattr(service_paths, "SERVICE_STATE_DIRECTORY", service_directory)
    monkeypatch.setattr(service_paths, "SERVICE_CONFIG_PATH", config_path)
    monkeypatch.setattr(os, "geteuid", lambda: owner.st_uid + 1)
    assert_error(run_cli("model", "install", "classic"), "sudo")

    calls = []
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    for function_name in "setgroups", "setgid", "setuid":
        monkeypatch.setattr(os, function_name, calls.append)
    assert "delete the line model = 'default'" in run_cli("model", "install", "classic").stdout
    assert calls == [[], owner.st_gid, owner.st_uid]
    assert read_model_index(service_directory).selected == "classic"
