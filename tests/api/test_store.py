"""`SpeakerStore` shares its profiles and their access rules with the command line."""

import json

import pytest

from edgeverify import EdgeVerifyError, SpeakerStore, Take
from edgeverify.demo.clips import get_clip_path
from tests.support.speech import read_demo_clip


def identify_name(store, clip_name):
    best_match = store.identify(read_demo_clip(clip_name))[0]
    return best_match.name if best_match.accepted else None


def list_names(store, mode="free"):
    return [voiceprint.name for voiceprint in store.load_voiceprints(mode)]


def test_default_store_has_the_profiles_of_the_command_line(enrolled_state_directory):
    store = SpeakerStore()
    assert (list_names(store), list_names(store, "phrase")) == (["ada", "ben"], ["ada"])
    assert [identify_name(store, f"{name}-free") for name in ("ada", "ben", "stranger")] == ["ada", "ben", None]
    assert store.list_problems() == []


def test_open_store_follows_disable_enable_and_remove(enrolled_state_directory, run_cli):
    store = SpeakerStore(str(enrolled_state_directory))
    for command, expected_name in [("disable", None), ("enable", "ben"), ("remove", None)]:
        assert run_cli(command, "ben").exit_code == 0
        assert identify_name(store, "ben-free") == expected_name
        assert ("ben" in list_names(store)) == bool(expected_name)


def test_expired_profile_is_ranked_but_not_accepted(enrolled_state_directory):
    manifest_path = enrolled_state_directory / "profiles/ben/profile.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"until": "2020-01-01"}))
    store = SpeakerStore()
    best_match = store.identify(read_demo_clip("ben-free"))[0]
    assert (best_match.name, best_match.accepted) == ("ben", False)
    assert list_names(store) == ["ada"]


@pytest.mark.parametrize("pattern", ["profile.json", "*.flac"])
def test_corrupt_profile_is_reported_and_affects_no_other(enrolled_state_directory, pattern):
    store = SpeakerStore()
    assert identify_name(store, "ben-free") == "ben"
    next((enrolled_state_directory / "profiles/ben").glob(pattern)).write_bytes(b"x")
    assert (identify_name(store, "ada-free"), identify_name(store, "ben-free")) == ("ada", None)
    assert ["'ben' is unusable" in problem for problem in store.list_problems()] == [True]


def test_enrollment_is_visible_to_the_command_line(model, state_directory, run_cli):
    store = SpeakerStore(model=model)
    assert store.identify(read_demo_clip("ben-free")) == []
    assert not state_directory.exists()
    store.enroll("guest", [Take(read_demo_clip("ben-enroll-free"))])
    assert run_cli("verify", get_clip_path("ben-free")).stdout.startswith("ACCEPT guest")
    assert identify_name(store, "ben-free") == "guest"

    other_takes = [Take(read_demo_clip("ada-enroll-free"))]
    with pytest.raises(EdgeVerifyError, match="already enrolled"):
        store.enroll("guest", other_takes)
    store.enroll("guest", other_takes, "replace")
    assert (identify_name(store, "ada-free"), identify_name(store, "ben-free")) == ("guest", None)
    store.remove_profile("guest")
    assert json.loads(run_cli("list", "--json").stdout) == []
