import stat
from contextlib import nullcontext

import numpy as np
import pytest

from edgeverify import EdgeVerifyError, read_audio
from edgeverify.demo.clips import get_clip_path
from edgeverify.schema.requests import EnrollmentRequest
from edgeverify.schema.takes import Take
from edgeverify.service.local import LocalSpeakerService
from edgeverify.service.stored_replay_history import StoredReplayHistory
from edgeverify.storage.profiles import ProfileStore


def read_clip(name):
    return read_audio(get_clip_path(name))


def load_history(state_directory):
    history = StoredReplayHistory(state_directory)
    history.load_profiles(ProfileStore(state_directory).read_all_profiles()[0])
    return history


def find_replayed_clips(history):
    clips = ("ada-enroll-phrase-4", "ada-phrase", "ada-other-phrase")
    return [clip for clip in clips if history.is_replay("ada", "phrase", read_clip(clip))]


@pytest.fixture
def history(enrolled_state_directory):
    """The stored history after ada's passphrase."""
    history = load_history(enrolled_state_directory)
    assert not history.check_utterance("ada", "phrase", read_clip("ada-phrase"))
    history.save_changes()
    return history


def test_history_is_private_and_survives_restart_without_rewrite(history, state_directory):
    path = state_directory / "replay/ada.history"
    initial_stat = path.stat()
    assert [stat.S_IMODE(item.stat().st_mode) for item in (path, path.parent)] == [0o600, 0o700]
    assert find_replayed_clips(load_history(state_directory)) == ["ada-enroll-phrase-4", "ada-phrase"]
    assert path.stat().st_ino == initial_stat.st_ino


def test_concurrent_writers_lose_no_utterance(enrolled_state_directory):
    histories = [load_history(enrolled_state_directory) for _ in range(2)]
    for history, clip in zip(histories, ("ada-phrase", "ada-other-phrase"), strict=True):
        history.check_utterance("ada", "phrase", read_clip(clip))
    for history in histories:
        history.save_changes()
    assert len(find_replayed_clips(load_history(enrolled_state_directory))) == 3


def test_replaced_takes_and_utterances_stay_in_history(history, state_directory, model):
    takes = [Take(read_clip(f"ada-enroll-phrase-{index}"), "phrase") for index in range(3)]
    service = LocalSpeakerService(state_directory, model, None)
    service.enroll_from_takes(EnrollmentRequest("ada", on_existing="replace"), takes, ["take"] * 3)
    assert find_replayed_clips(load_history(state_directory)) == ["ada-enroll-phrase-4", "ada-phrase"]


def test_enrollment_trial_is_stored(state_directory, model):
    clips = [*(f"ada-enroll-phrase-{index}" for index in range(3)), "ada-phrase"]
    noise = np.random.default_rng(0).normal(0, 1e-4, 32000).astype(np.float32)
    samples = np.concatenate([part for clip in clips for part in (noise, read_clip(clip))] + [noise])
    service = LocalSpeakerService(state_directory, model, lambda: nullcontext(np.array_split(samples, 200)))
    *_, trial_decision = service.enroll_from_microphone(EnrollmentRequest("ada", ("phrase",), phrase_take_count=3))
    assert trial_decision.accepted
    assert "ada-phrase" in find_replayed_clips(load_history(state_directory))


def test_corrupt_history_is_named_and_restarts_from_takes(history, state_directory):
    path = state_directory / "replay/ada.history"
    corrupt_data = path.read_bytes()[:-100]
    path.write_bytes(corrupt_data)
    restarted_history = load_history(state_directory)
    (problem,) = restarted_history.problems
    assert "replay history of 'ada' was corrupt" in problem
    assert find_replayed_clips(restarted_history) == ["ada-enroll-phrase-4"]
    assert path.with_suffix(".corrupt").read_bytes() == corrupt_data
    assert load_history(state_directory).problems == []


def test_failed_write_is_an_error_and_is_retried(history, state_directory):
    directory = state_directory / "replay"
    moved_directory = directory.rename(state_directory / "moved")
    directory.touch()
    history.check_utterance("ada", "phrase", read_clip("ada-other-phrase"))
    with pytest.raises(EdgeVerifyError, match="cannot store the replay history"):
        history.save_changes()
    directory.unlink()
    moved_directory.rename(directory)
    history.save_changes()
    assert len(find_replayed_clips(load_history(state_directory))) == 3


def test_removal_deletes_history_and_a_pending_write_does_not_restore_it(history, state_directory, model):
    history.check_utterance("ada", "phrase", read_clip("ada-other-phrase"))
    LocalSpeakerService(state_directory, model, None).remove_profile("ada")
    history.save_changes()
    assert [path.name for path in (state_directory / "replay").iterdir()] == ["ben.history"]
    assert find_replayed_clips(history) == []
