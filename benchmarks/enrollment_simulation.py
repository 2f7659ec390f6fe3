"""Measure the duration of an enrollment at the default door, and the accuracy of the digits that it segments.

Each speaker answers the real session's prompts through a measured room, on an audio clock. The reference profile has
isolated digit takes from the same channel. Both profiles are scored on the same answers.

Usage: make bench-enrollment
"""

import time
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from corpus import list_word_speakers
from door_simulation import (
    CORPUS_TAKES_PER_WORD,
    DIGIT_WORDS,
    MIN_ENROLLMENT_SNR_DB,
    REACTION_SECONDS,
    AcousticChannel,
    CorpusSpeaker,
    select_passphrases,
)

from edgeverify import Decision, Verifier
from edgeverify.common.constants import STEP_SAMPLES, STEP_SECONDS
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.daemon.audio_config import LoudspeakerConfig
from edgeverify.daemon.controller import ECHO_HANGOVER_SECONDS
from edgeverify.daemon.loudspeaker import PLAYBACK_SAMPLE_RATE, render_instruction
from edgeverify.schema.enrollment_events import TakePrompt, TakeRejected
from edgeverify.schema.prompts import PROMPT_DIGITS
from edgeverify.schema.requests import EnrollmentRequest
from edgeverify.service.local import LocalSpeakerService
from edgeverify.service.voiceprint_cache import VoiceprintCache
from edgeverify.service.warm_up import compile_kernels
from edgeverify.storage.model_files import load_model
from edgeverify.storage.profiles import ProfileStore

ENROLLMENT_TAKES_PER_WORD = 5  # the corpus's later takes are for the trials and the test answers
IMPOSTORS_PER_ANSWER = 3
BOOTSTRAP_SAMPLE_COUNT = 2000


class ScriptedMicrophone:
    """Records `speaker` answering each prompt through `channel`. `seconds` is the duration of the audio so far."""

    def __init__(self, speaker, channel, rng):
        self.seconds = 0.0
        self._speaker = speaker
        self._channel = channel
        self._rng = rng
        self._pending_speech = np.zeros(0, np.float32)
        self._take_counts = Counter()

    def __iter__(self):
        while True:
            speech, self._pending_speech = np.split(self._pending_speech, [STEP_SAMPLES])
            self.seconds += STEP_SECONDS
            yield self._channel.read_noise(STEP_SECONDS) + np.pad(speech, (0, STEP_SAMPLES - len(speech)))

    def answer_prompt(self, prompt):
        """Start speaking after a reaction time, of which the echo hangover discards the first part."""
        texts = [DIGIT_WORDS[int(digit)] for digit in prompt.digits] or [self._speaker.passphrase]
        clips = []
        for text in texts:
            take_index = self._take_counts[text] % ENROLLMENT_TAKES_PER_WORD
            self._take_counts[text] += 1
            clips.append(self._speaker.read_words(text.split(), -1 if prompt.is_trial else take_index))
        leading_seconds = self._rng.uniform(*REACTION_SECONDS) - ECHO_HANGOVER_SECONDS
        self._pending_speech = self._channel.apply_room_response(np.concatenate(clips), leading_seconds, 1)


def simulate_enrollment(model, speaker, microphone, problem_counts):
    """Return the voiceprint, the seconds until the last trial's decision, and the number of prompts."""
    playback_seconds = 0.0
    prompt_count = 0
    start_time = time.process_time()
    with TemporaryDirectory() as directory:
        service = LocalSpeakerService(Path(directory), model, lambda: nullcontext(microphone))
        for event in service.enroll_from_microphone(EnrollmentRequest(speaker.name, ("phrase", "challenge"))):
            if isinstance(event, TakePrompt | TakeRejected):
                playback_seconds += len(render_instruction(event, LoudspeakerConfig())) / PLAYBACK_SAMPLE_RATE
                playback_seconds += ECHO_HANGOVER_SECONDS
            if isinstance(event, TakePrompt):
                prompt_count += 1
                microphone.answer_prompt(event)
            elif isinstance(event, TakeRejected):
                problem_counts[event.problem.name.lower()] += 1
        seconds = microphone.seconds + playback_seconds + time.process_time() - start_time
        [voiceprint], _ = VoiceprintCache(ProfileStore(Path(directory)), model).load_all_voiceprints()
    return voiceprint, seconds, prompt_count


def is_answer_accepted(model, voiceprint, samples, prompt):
    verifier = Verifier(model, [voiceprint], "challenge", prompt=prompt)
    return any(isinstance(event, Decision) and event.accepted for event in verifier.feed(samples) + verifier.finish())


def count_accepts(model, voiceprints_by_speaker, corpus_directory, answer_count, rng):
    """Return, for each kind of trial, (speakers, 3): the accepts by each of the two profiles, and the trial count."""
    speakers = list(voiceprints_by_speaker)
    counts = defaultdict(lambda: np.zeros((len(speakers), 3), int))
    for index, speaker in list(enumerate(speakers)) * answer_count:
        *digits, other_digit = map(str, rng.permutation(10)[: PROMPT_DIGITS + 1])
        take_index = rng.integers(ENROLLMENT_TAKES_PER_WORD, CORPUS_TAKES_PER_WORD)
        words = speaker.read_words([DIGIT_WORDS[int(digit)] for digit in digits], take_index)
        samples = AcousticChannel(corpus_directory, rng).render_speech(words)
        prompt = "".join(digits)
        trials = [
            ("target", index, prompt),
            ("one wrong digit", index, prompt.replace(rng.choice(digits), other_digit)),
        ]
        other_indices = rng.permutation(np.delete(range(len(speakers)), index))[:IMPOSTORS_PER_ANSWER]
        trials += [("impostor", other_index, prompt) for other_index in other_indices]
        for kind, claimed_index, trial_prompt in trials:
            voiceprints = voiceprints_by_speaker[speakers[claimed_index]]
            accepts = [is_answer_accepted(model, voiceprint, samples, trial_prompt) for voiceprint in voiceprints]
            counts[kind][claimed_index] += (*accepts, 1)
    return counts


def print_accept_rates(label, counts, rng):
    resampled = counts[rng.integers(len(counts), size=(BOOTSTRAP_SAMPLE_COUNT, len(counts)))].sum(axis=1)
    totals = counts.sum(axis=0)
    for column, profile_kind in enumerate(("segmented", "isolated")):
        low, high = np.percentile(resampled[:, column] / resampled[:, 2].clip(1), [2.5, 97.5])
        rate = totals[column] / totals[2]
        print(f"{label:<28}{profile_kind:<10}{rate:7.1%}  ({totals[column]} of {totals[2]}; {low:.1%} to {high:.1%})")


def main(corpus_directory: Path, answers: int = 10, model: str = "default", seed: int = 0):
    """`answers` is the number of test answers by each speaker."""
    loaded_model = load_model(model)
    compile_kernels(loaded_model)
    rng = np.random.default_rng(seed)
    directories = list_word_speakers(corpus_directory)
    passphrase = select_passphrases(directories[0])[0]
    voiceprints_by_speaker = {}
    measurements = []
    problem_counts = Counter()
    for directory in directories:
        speaker = CorpusSpeaker(directory, passphrase)
        channel = AcousticChannel(corpus_directory, rng, MIN_ENROLLMENT_SNR_DB)
        try:
            reference_voiceprint = speaker.compute_voiceprint(loaded_model, channel)
        except EdgeVerifyError as error:
            print(f"{speaker.name} skipped, because the isolated takes are refused: {error}")
            continue
        try:
            microphone = ScriptedMicrophone(speaker, channel, rng)
            voiceprint, *measurement = simulate_enrollment(loaded_model, speaker, microphone, problem_counts)
        except EdgeVerifyError as error:
            print(f"{speaker.name}'s session failed: {error}")
            continue
        voiceprints_by_speaker[speaker] = (voiceprint, reference_voiceprint)
        measurements.append(measurement)
    print(f"{len(measurements)} of {len(directories)} speakers enrolled; rejected takes: {dict(problem_counts)}")
    for label, values in zip(("seconds", "prompts"), np.transpose(measurements), strict=True):
        median, percentile_90, maximum = np.percentile(values, [50, 90, 100])
        print(f"{label} with the trials: median {median:.0f}, 90th percentile {percentile_90:.0f}, max {maximum:.0f}")
    is_held_out = [speaker.directory in directories[2::3] for speaker in voiceprints_by_speaker]
    for kind, counts in count_accepts(loaded_model, voiceprints_by_speaker, corpus_directory, answers, rng).items():
        print_accept_rates(kind, counts, rng)
        print_accept_rates(f"{kind}, held out", counts[is_held_out], rng)


if __name__ == "__main__":
    typer.run(main)
