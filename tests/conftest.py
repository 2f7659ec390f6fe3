"""Shared fixtures: the corpus, speakers, state directories, the command line and a virtual microphone.

Fixtures import the package's modules locally, so that a test run loads only the packages that it uses.
"""

import shutil

import pytest
from hypothesis import settings

import edgeverify
from tests.support.cli import CommandResult
from tests.support.environment import CORPUS_DIRECTORY, require_condition, require_programs
from tests.support.virtual_microphone import open_virtual_microphone

pytest_plugins = ["tests.support.campplus"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before -m deselects
def pytest_collection_modifyitems(items):
    """Add the `corpus` and `campplus` markers to every test that depends on the corresponding fixture."""
    for item in items:
        if "corpus_directory" in item.fixturenames:
            item.add_marker("corpus")
        if "campplus_path" in item.fixturenames:
            item.add_marker("campplus")


@pytest.fixture(scope="session")
def corpus_directory():
    require_condition(CORPUS_DIRECTORY.is_dir(), "needs the speech corpus in ../shared/speech")
    return CORPUS_DIRECTORY


@pytest.fixture(scope="session")
def model():
    return edgeverify.load_model()


@pytest.fixture(scope="session")
def demo_voiceprints(model):
    """The demo speakers' voiceprints, which need no corpus: ada in every mode, and ben in free mode."""
    from edgeverify.demo.clips import ENROLLED_SPEAKERS, load_enrollment_takes

    return [edgeverify.enroll(model, name, load_enrollment_takes(name)) for name in ENROLLED_SPEAKERS]


@pytest.fixture(scope="session")
def read_speech_speakers(model, corpus_directory):
    """Ten corpus speakers who each have at least two sessions of read speech."""
    from tests.support.speech import ReadSpeechSpeaker

    directories = sorted((corpus_directory / "dev/read").iterdir())
    return [ReadSpeechSpeaker(model, directory) for directory in directories if len(list(directory.iterdir())) > 1][:10]


@pytest.fixture(scope="session")
def word_speakers(model, corpus_directory):
    """The corpus speakers who each have ten takes of every isolated word."""
    from tests.support.speech import IsolatedWordSpeaker

    directories = sorted((corpus_directory / "dev/words/arabic").iterdir())
    return [IsolatedWordSpeaker(model, directory) for directory in directories]


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    """A private state directory, not yet created, which isolates each test from real profiles and daemons."""
    directory = tmp_path / "state"
    monkeypatch.setenv("EDGEVERIFY_STATE", str(directory))
    return directory


@pytest.fixture
def run_cli(capfd):
    """Run a command in this process and return its `CommandResult`: `run_cli("list").stdout`."""
    from edgeverify.cli.main import main

    def run_command(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code or 0, *capfd.readouterr())

    return run_command


@pytest.fixture
def virtual_microphone(tmp_path_factory, state_directory):
    require_programs("pulseaudio", "paplay")
    with open_virtual_microphone(tmp_path_factory.mktemp("pulse")) as microphone:
        yield microphone


@pytest.fixture(scope="session")
def demo_state_directory(tmp_path_factory):
    """A read-only state directory with the demo speakers: ada in every mode, and ben in free mode."""
    from edgeverify.cli.commands.demo import enroll_demo_speaker
    from edgeverify.cli.services import open_local_service
    from edgeverify.demo.clips import ENROLLED_SPEAKERS

    directory = tmp_path_factory.mktemp("demo")
    service = open_local_service(directory)
    for name in ENROLLED_SPEAKERS:
        enroll_demo_speaker(service, name)
    return directory


@pytest.fixture
def enrolled_state_directory(demo_state_directory, state_directory):
    """The test's `state_directory`, filled with a copy of `demo_state_directory`."""
    return shutil.copytree(demo_state_directory, state_directory)
