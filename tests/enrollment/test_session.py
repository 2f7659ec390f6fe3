"""Prompted enrollment, with a scripted microphone that answers each prompt."""

import itertools
import random
from collections import Counter, deque
from contextlib import nullcontext

import numpy as np
import pytest

from edgeverify.audio.stream import Discontinuity
from edgeverify.common.errors import EdgeVerifyError, UnsafeEnrollmentError
from edgeverify.schema.enrollment_events import TakeProblem, TakeProgress, TakePrompt, TakeRejected
from edgeverify.schema.events import Decision
from edgeverify.schema.requests import EnrollmentRequest, EnrollmentResult
from edgeverify.service.local import LocalSpeakerService
from edgeverify.storage.profiles import ProfileStore
from tests.support.distortions import apply_telephone_band, clip_at_speech_rms
from tests.support.speech import read_demo_clip

NOISE = np.random.default_rng(0).normal(0, 3e-4, 160000).astype(np.float32)
BLOCK_SAMPLES = 800


@pytest.fixture(autouse=True)
def seed_digit_order():
    random.seed(0)


def read_clip(name):
    return read_demo_clip(f"ada-{name}")


def read_phrase_take(index):
    return read_clip(f"enroll-phrase-{index}")


def read_digit_clips(digits, digit_counts):
    """Return the next take of each of `digits`, without its padding, and count them in `digit_counts`."""
    digit_counts.update(digits)
    return [read_clip(f"enroll-digit-{digit}-{digit_counts[digit] % 3}")[3200:-6400] for digit in digits]


def run_enrollment(state_directory, request, answer_prompt):
    """Return the events. `answer_prompt(prompt)` returns the next audio segments; NOISE fills the time between."""
    pending_blocks = deque()

    def generate_blocks():
        for noise_block in itertools.cycle(NOISE.reshape(-1, BLOCK_SAMPLES)):
            yield pending_blocks.popleft() if pending_blocks else noise_block

    service = LocalSpeakerService(state_directory, "default", lambda: nullcontext(generate_blocks()))
    events = []
    for event in service.enroll_from_microphone(request):
        events.append(event)
        if isinstance(event, TakePrompt):
            pending_blocks.clear()
            for segment in answer_prompt(event):
                if isinstance(segment, Discontinuity):
                    pending_blocks.append(segment)
                else:
                    pending_blocks.extend(np.array_split(segment, len(segment) // BLOCK_SAMPLES))
    return events


def filter_events(event_class, events):
    return [event for event in events if isinstance(event, event_class)]


def enroll_phrase(state_directory, *answers, **request_options):
    remaining_answers = iter(answers)
    request = EnrollmentRequest("ada", ("phrase",), phrase_take_count=3, **request_options)
    return run_enrollment(
        state_directory, request, lambda prompt: [read_clip("phrase")] if prompt.is_trial else next(remaining_answers)
    )


def test_session_with_all_modes_ends_with_a_trial_of_each(state_directory):
    digit_counts = Counter()

    def answer_prompt(prompt):
        if prompt.mode == "free":
            return [read_clip("free" if prompt.is_trial else "enroll-free")]
        if prompt.mode == "phrase":
            return [read_clip("phrase") if prompt.is_trial else read_phrase_take(prompt.take_number - 1)]
        return read_digit_clips(prompt.digits, digit_counts)

    events = run_enrollment(state_directory, EnrollmentRequest("ada", ("free", "phrase", "challenge")), answer_prompt)
    assert not filter_events(TakeRejected, events)
    prompts = filter_events(TakePrompt, events)
    digits = [prompt.digits for prompt in prompts if prompt.mode == "challenge" and not prompt.is_trial]
    assert sorted("".join(digits)) == sorted("0123456789" * 3)
    assert list(map(len, digits)) == [1] * 10 + [5] * 4
    assert digits[:10] != list("0123456789")
    assert [prompt.digits for prompt in prompts if prompt.is_first_group] == [digits[10]]
    assert filter_events(EnrollmentResult, events)[0].profile.modes == ("free", "phrase", "challenge")
    assert [decision.name for decision in filter_events(Decision, events)] == ["ada"] * 3


def enroll_digits(state_directory, answer_first_group):
    """Return the prompts after the single digits, and the problems. `answer_first_group(clips)` returns its audio."""
    digit_counts = Counter()

    def answer_prompt(prompt):
        clips = read_digit_clips(prompt.digits, digit_counts)
        return answer_first_group(clips) if prompt.is_first_group else clips

    events = run_enrollment(state_directory, EnrollmentRequest("ada", ("challenge",)), answer_prompt)
    stored_takes = ProfileStore(state_directory).read_profile("ada").takes
    assert Counter(take.digit for take in stored_takes) == dict.fromkeys(range(10), 3)
    assert filter_events(Decision, events)[0].accepted
    prompts = [prompt.digits for prompt in filter_events(TakePrompt, events)[10:-1]]
    return prompts, [rejection.problem for rejection in filter_events(TakeRejected, events)]


def test_pause_within_a_group_does_not_end_it(state_directory):
    prompts, problems = enroll_digits(state_directory, lambda clips: [*clips[:4], NOISE[:16000], clips[4]])
    assert (list(map(len, prompts)), problems) == ([5] * 4, [])


def test_digit_missing_from_a_group_is_requested_singly(state_directory):
    prompts, problems = enroll_digits(state_directory, lambda clips: clips[:4])
    assert (prompts[0][4], problems) in [(digit, []) for digit in prompts[1:-3]]
    assert list(map(len, prompts[-3:])) == [5] * 3


def test_unrecognized_group_is_requested_singly(state_directory):
    prompts, problems = enroll_digits(state_directory, lambda clips: [read_clip("other-phrase")])
    assert problems == [TakeProblem.DIGITS_NOT_FOUND]
    assert sorted(prompts[1:6]) == sorted(prompts[0])


def test_clipped_group_is_requested_again(state_directory):
    prompts, problems = enroll_digits(state_directory, lambda clips: [np.clip(30 * clip, -1, 1) for clip in clips])
    assert (prompts[1], problems) == (prompts[0], [TakeProblem.CLIPPED])


@pytest.mark.parametrize("keeps_passphrase", [False, True])
def test_short_passphrase_is_reported_once_after_its_first_take(state_directory, keeps_passphrase):
    short_answers = [[read_clip(f"enroll-digit-7-{index % 3}")] for index in range(4)]
    later_answers = short_answers[1:] if keeps_passphrase else [[read_phrase_take(index)] for index in range(3)]
    events = enroll_phrase(state_directory, short_answers[0], *later_answers)
    dialog = filter_events(TakePrompt | TakeRejected, events)
    assert dialog[1] == TakeRejected(TakeProblem.SHORT_PASSPHRASE)
    assert len(filter_events(TakeRejected, events)) == 1
    assert bool(filter_events(EnrollmentResult, events)[0].warnings) == keeps_passphrase


@pytest.mark.parametrize(("name", "expected_problems"), [("eve", [TakeProblem.SIMILAR_PASSPHRASE]), ("ada", [])])
def test_passphrase_of_another_profile_is_reported_once(enrolled_state_directory, name, expected_problems):
    request = EnrollmentRequest(name, ("phrase",), on_existing="replace", phrase_take_count=3)
    events = run_enrollment(enrolled_state_directory, request, lambda prompt: [read_phrase_take(prompt.take_number)])
    assert [rejection.problem for rejection in filter_events(TakeRejected, events)] == expected_problems


def test_free_mode_progress_counts_speech_duration_only(state_directory):
    answer = [NOISE[:48000], read_clip("enroll-free")]
    events = run_enrollment(state_directory, EnrollmentRequest("ada"), lambda prompt: answer)
    fractions = [progress.completed_fraction for progress in filter_events(TakeProgress, events)]
    assert fractions == sorted(fractions)
    assert fractions[70] == 0
    assert fractions[-1] == 1


@pytest.mark.parametrize(
    ("degrade_take", "expected_problem"),
    [
        (lambda take: [np.clip(take * 30, -1, 1)], "clip"),
        (lambda take: [take / 1000], "faint"),
        (lambda take: [np.pad(take, 16000) + 130 * NOISE[: len(take) + 32000]], "nois"),
        (lambda take: [take[:16000], Discontinuity(), take[16000:]], "gap"),
        (lambda take: [read_clip("enroll-free")], "too long"),
        (lambda take: [], "no speech"),
    ],
    ids=["clipped", "low level", "noisy", "discontinuity", "too long", "silent"],
)
def test_unusable_take_is_rejected_with_its_problem(state_directory, degrade_take, expected_problem):
    valid_answers = [[read_phrase_take(index)] for index in (1, 2, 3)]
    events = enroll_phrase(state_directory, degrade_take(read_phrase_take(0)), *valid_answers)
    [rejection] = filter_events(TakeRejected, events)
    assert expected_problem in rejection.problem
    assert len(ProfileStore(state_directory).read_profile("ada").takes) == 3


@pytest.mark.parametrize("outlier_index", range(3))
def test_take_with_different_text_is_rejected_at_any_index(state_directory, outlier_index):
    answers = [[read_phrase_take(index)] for index in range(3)]
    answers.insert(outlier_index, [read_clip("other-phrase")])
    events = enroll_phrase(state_directory, *answers)
    assert len(filter_events(TakeRejected, events)) == 1
    assert filter_events(Decision, events)[0].accepted


def test_added_takes_must_match_stored_takes(enrolled_state_directory):
    valid_answers = [[read_phrase_take(index)] for index in range(3)]
    events = enroll_phrase(enrolled_state_directory, [read_clip("other-phrase")], *valid_answers, on_existing="add")
    assert len(filter_events(TakeRejected, events)) == 1
    stored_takes = ProfileStore(enrolled_state_directory).read_profile("ada").takes
    assert sum(take.mode == "phrase" for take in stored_takes) == 8


def test_session_without_speech_raises_and_stores_nothing(state_directory):
    with pytest.raises(EdgeVerifyError, match="no speech"):
        run_enrollment(state_directory, EnrollmentRequest("ada"), lambda prompt: [])
    assert not state_directory.exists()


@pytest.mark.parametrize(("mode", "max_take_count"), [("free", 1), ("phrase", 2), ("challenge", 10)])
@pytest.mark.parametrize(
    ("distort", "expected_cause"), [(apply_telephone_band, "bandwidth"), (clip_at_speech_rms, "clipped")]
)
def test_capture_fault_aborts_the_session_early(state_directory, mode, max_take_count, distort, expected_cause):
    prompts = []

    def answer_prompt(prompt):
        prompts.append(prompt)
        clips = {"free": "enroll-free", "phrase": "enroll-phrase-0", "challenge": f"enroll-digit-{prompt.digits}-0"}
        return [distort(read_clip(clips[mode])[:96000])]

    with pytest.raises(UnsafeEnrollmentError, match=expected_cause):
        run_enrollment(state_directory, EnrollmentRequest("ada", (mode,)), answer_prompt)
    assert prompts[-1].take_number <= max_take_count
    assert not state_directory.exists()
