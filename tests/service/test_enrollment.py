"""Crash safety: SIGKILL during enrollment never loses a stored profile."""

import itertools
import os
import random
import signal
import sys
import time

import pytest

from edgeverify.audio.files import read_audio
from edgeverify.demo.clips import get_clip_path
from edgeverify.schema.requests import EnrollmentRequest
from edgeverify.schema.takes import Take
from edgeverify.service.local import LocalSpeakerService
from edgeverify.service.voiceprint_cache import VoiceprintCache
from edgeverify.storage.profiles import ProfileStore

TOTAL_KILL_COUNT = 200


def install_kill_hook(operation_index):
    """Send SIGKILL to this process at its `operation_index`-th file operation, as counted by audit events."""
    counter = itertools.count()

    def handle_audit_event(event, _arguments):
        if event.startswith(("open", "os.")) and event != "os.kill" and next(counter) == operation_index:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(handle_audit_event)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_profiles_survive_sigkill_at_every_file_operation_and_at_random_times(model, state_directory):
    store = ProfileStore(state_directory)
    service = LocalSpeakerService(state_directory, model, None)
    speech = read_audio(get_clip_path("ada-enroll-free"))
    takes = [Take(speech[:150000]), Take(speech[150000:300001])]
    valid_sample_counts = [(len(take.samples),) for take in takes]

    def enroll_take(name, take):
        service.enroll_from_takes(EnrollmentRequest(name, on_existing="replace"), [take], ["take"])

    def read_sample_counts(name):
        return tuple(take.sample_count for take in store.read_profile(name).takes)

    def interrupt_enrollment(name, operation_index=None, delay=None):
        """Enroll in a child process, check the store, and return whether the child was killed before it finished."""
        replacement_take = takes[read_sample_counts("ada") == valid_sample_counts[0]]
        if not (child_pid := os.fork()):
            try:
                if operation_index is not None:
                    install_kill_hook(operation_index)
                enroll_take(name, replacement_take)
                os._exit(0)
            finally:
                os._exit(1)
        if delay is not None:
            time.sleep(delay)
            os.kill(child_pid, signal.SIGKILL)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        assert exit_code in (0, -signal.SIGKILL)
        voiceprints, problems = VoiceprintCache(store, model).load_all_voiceprints()
        assert not problems
        assert {voiceprint.name for voiceprint in voiceprints} in ({"ada"}, {"ada", name})
        assert all(read_sample_counts(stored_name) in valid_sample_counts for stored_name in store.list_names())
        if "new" in store:
            service.remove_profile("new")
        return exit_code != 0

    enroll_take("ada", takes[1])
    start_time = time.monotonic()
    enroll_take("ada", takes[0])
    enrollment_seconds = time.monotonic() - start_time
    kill_count = 0
    for name in "ada", "new":
        kill_count += next(index for index in itertools.count() if not interrupt_enrollment(name, index))
    assert kill_count > 40
    rng = random.Random(0)
    while kill_count < TOTAL_KILL_COUNT:
        kill_count += interrupt_enrollment(rng.choice(["ada", "new"]), delay=rng.uniform(0, 1.5 * enrollment_seconds))
    enroll_take("ada", takes[0])
    assert not list(state_directory.rglob("*.partial"))
