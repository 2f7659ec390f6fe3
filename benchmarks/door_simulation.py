"""Simulates the default door: the daemon's controller, fed corpus speech through measured rooms, on an audio clock."""

from concurrent.futures import Future
from functools import cache
from typing import NamedTuple

import numpy as np
import soxr
from corpus import list_directory, list_word_speakers

from edgeverify.audio.files import read_audio
from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE, STEP_SAMPLES, STEP_SECONDS
from edgeverify.daemon.audio_config import LoudspeakerConfig, MicrophoneConfig
from edgeverify.daemon.config import DaemonConfig, LockConfig
from edgeverify.daemon.controller import DoorCallbacks, DoorController
from edgeverify.daemon.loudspeaker import PLAYBACK_SAMPLE_RATE, render_sound
from edgeverify.door.lockout import Lockout
from edgeverify.door.machine import DoorStateMachine
from edgeverify.door.messages import DoorEvent
from edgeverify.enrollment.enroll import enroll
from edgeverify.schema.prompts import PROMPT_DIGITS
from edgeverify.schema.status import LockoutSnapshot
from edgeverify.schema.takes import MIN_TAKES, RECOMMENDED_PHRASE_TAKES, Take
from edgeverify.verification.replay_history import ReplayHistory

DEFAULT_CONFIG = DaemonConfig(microphone=MicrophoneConfig(device="none"), lock=LockConfig(line="dry-run"))
DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
PASSPHRASES = ("enable open forward", "previous options send", "cancel rotate receive", "send forward rotate")
DIGIT_PASSPHRASES = ("seven four nine", "zero six two", "three five eight", "one seven six")
CORPUS_TAKES_PER_WORD = 10
EQUALIZER_FREQUENCIES_HZ = (0, 300, 800, 1600, 3200, 5600, 8000)
MIN_ENROLLMENT_SNR_DB = 15
MAX_SNR_DB = 25
MAX_PASSPHRASE_ATTEMPTS = 3
REACTION_SECONDS = (0.4, 1.0)  # the range of the delay from the end of a prompt to the answer
LOUDSPEAKER_GAIN = 2.0  # amplitude at the microphone, relative to the test speaker's

read_cached_audio = cache(read_audio)
list_cached_directory = cache(list_directory)


def render_door_sound(sound):
    """Return the audio of the `PlaySound` action `sound` at `SAMPLE_RATE`."""
    return soxr.resample(render_sound(sound, LoudspeakerConfig()), PLAYBACK_SAMPLE_RATE, SAMPLE_RATE)


def choose_item(items, rng):
    """Return a uniformly drawn element of `items`."""
    return items[rng.integers(len(items))]


def apply_fades(samples):
    """Return `samples` with a linear fade of one hop at each end."""
    indices = np.arange(len(samples))
    return samples * np.minimum(np.minimum(indices, indices[::-1]) / HOP_SAMPLES, 1)


class AcousticChannel:
    """A random room impulse response, equalization, speech level and noise, all fixed for one visit."""

    def __init__(self, corpus_directory, rng, min_snr_db=10):
        self._impulse_response = read_cached_audio(choose_item(list_cached_directory(corpus_directory / "rooms"), rng))
        self._equalizer_db = rng.normal(0, 2, len(EQUALIZER_FREQUENCIES_HZ))
        self._speech_rms = 10 ** (rng.uniform(-38, -24) / 20)
        self._noise = read_cached_audio(choose_item(list_cached_directory(corpus_directory / "noise"), rng))
        self._noise_gain = self._speech_rms * 10 ** (-rng.uniform(min_snr_db, MAX_SNR_DB) / 20) / self._noise.std()
        self._noise_offset = int(rng.integers(len(self._noise)))

    def read_noise(self, seconds):
        """Return the next `seconds` of the noise recording, which loops."""
        start = self._noise_offset
        self._noise_offset += round(seconds * SAMPLE_RATE)
        noise = self._noise.take(np.arange(start, self._noise_offset), mode="wrap")
        return (self._noise_gain * noise).astype(np.float32)

    def render_speech(self, samples, leading_seconds=0.6, trailing_seconds=0.6):
        """Return the output of `apply_room_response` plus noise."""
        reverberant = self.apply_room_response(samples, leading_seconds, trailing_seconds)
        return reverberant + self.read_noise(len(reverberant) / SAMPLE_RATE)

    def apply_room_response(self, samples, leading_seconds, trailing_seconds):
        """Return `samples` padded with silence, reverberated, equalized and scaled to the channel's speech level."""
        padded = np.pad(samples, (round(leading_seconds * SAMPLE_RATE), round(trailing_seconds * SAMPLE_RATE)))
        fft_size = 1 << (len(padded) + SAMPLE_RATE).bit_length()
        frequencies_hz = np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE)
        equalizer = 10 ** (np.interp(frequencies_hz, EQUALIZER_FREQUENCIES_HZ, self._equalizer_db) / 20)
        spectrum = np.fft.rfft(padded, fft_size) * np.fft.rfft(self._impulse_response, fft_size) * equalizer
        reverberant = np.fft.irfft(spectrum)[: len(padded)]
        hop_powers = reverberant[: len(reverberant) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES).var(axis=1)
        active_power = hop_powers[hop_powers >= hop_powers.max() / 1000].mean()  # hops within 30 dB of the peak
        reverberant *= self._speech_rms / np.sqrt(active_power)
        return reverberant.astype(np.float32)


class CorpusSpeaker:
    """A speaker of isolated words, with a passphrase. Enrollment and test utterances use different takes."""

    def __init__(self, directory, passphrase):
        self.directory = directory
        self.name = directory.name
        self.passphrase = passphrase

    def draw_passphrase_utterances(self, rng):
        """Return every test utterance of the passphrase, in random order."""
        take_indices = rng.permutation(range(RECOMMENDED_PHRASE_TAKES, CORPUS_TAKES_PER_WORD))
        return [self.read_words(self.passphrase.split(), take_index) for take_index in take_indices]

    def draw_answer(self, prompt, rng):
        """Return a test utterance of the digits in `prompt`."""
        words = [DIGIT_WORDS[int(digit)] for digit in prompt]
        return self.read_words(words, rng.integers(MIN_TAKES, CORPUS_TAKES_PER_WORD))

    def compute_voiceprint(self, model, channel):
        """Enroll the passphrase and the digits through `channel`."""
        takes = [
            Take(channel.render_speech(self.read_words(self.passphrase.split(), take_index)), "phrase")
            for take_index in range(RECOMMENDED_PHRASE_TAKES)
        ]
        takes += [
            Take(channel.render_speech(self.read_words([word], take_index)), "challenge", digit)
            for digit, word in enumerate(DIGIT_WORDS)
            for take_index in range(MIN_TAKES)
        ]
        return enroll(model, self.name, takes)

    def read_words(self, words, take_index):
        """Return take `take_index` of each of `words`, concatenated."""
        paths = [list_cached_directory(self.directory / word)[take_index] for word in words]
        return np.concatenate([apply_fades(read_cached_audio(path)) for path in paths])


class VisitResult(NamedTuple):
    events: list[DoorEvent]
    passphrase_count: int
    seconds_to_unlock: float | None  # from the first word; None if the door stayed locked


class DoorSimulator:
    """The default door, with each speaker of `household` enrolled through a random channel.

    Attributes:
        now: The simulated time in seconds, which `feed_audio` advances.
        events: Every `DoorEvent` published so far.
        rng: Draws the prompts and the test utterances.
    """

    def __init__(self, model, household, corpus_directory, rng):
        voiceprints = [
            speaker.compute_voiceprint(model, AcousticChannel(corpus_directory, rng, MIN_ENROLLMENT_SNR_DB))
            for speaker in household
        ]
        self.now = 0.0
        self.events = []
        self.rng = rng
        self._unlock_times = []
        self._playback = Future()
        self._playback_end_time = 0.0
        self._channel = None
        self._pending_echo = np.zeros(0, np.float32)
        lockout = Lockout(DEFAULT_CONFIG.door.failures_per_day, LockoutSnapshot(), self.now)
        self.door = DoorStateMachine(DEFAULT_CONFIG.policy, lockout, self._generate_prompt)
        callbacks = DoorCallbacks(
            get_time=lambda: self.now,
            unlock=lambda _: self._unlock_times.append(self.now),
            play_sound=self._play_sound,
            save_lockout=lambda _: None,
            publish_event=self.events.append,
            have_profiles_changed=lambda: False,
            save_replay_history=lambda: None,
        )
        self._replay_history = ReplayHistory()
        self.controller = DoorController(
            self.door, model, DEFAULT_CONFIG.door.llr_only, self._replay_history, callbacks
        )
        self.controller.set_voiceprints(voiceprints)

    def feed_audio(self, samples):
        """Pass `samples`, mixed with any loudspeaker echo, to the controller one step at a time."""
        for start in range(0, len(samples), STEP_SAMPLES):
            block = samples[start : start + STEP_SAMPLES]
            self.now += len(block) / SAMPLE_RATE
            if len(self._pending_echo):
                echo = self._pending_echo[: len(block)]
                self._pending_echo = self._pending_echo[len(block) :]
                block = block + np.pad(echo, (0, len(block) - len(echo)))
            if self.now >= self._playback_end_time and not self._playback.done():
                self._playback.set_result(None)
            self.controller.process_audio(block)

    def simulate_visit(self, channel, passphrase_speaker, answer_speaker):
        """Repeat the passphrase while the door stays idle, answer each challenge, and return a `VisitResult`."""
        self._channel = channel
        self.feed_audio(channel.read_noise(2))
        first_event_index = len(self.events)
        first_unlock_index = len(self._unlock_times)
        start_time = self.now
        passphrase_count = 0
        for utterance in passphrase_speaker.draw_passphrase_utterances(self.rng)[:MAX_PASSPHRASE_ATTEMPTS]:
            passphrase_count += 1
            self._clear_replay_history()
            self.feed_audio(channel.render_speech(utterance, leading_seconds=0, trailing_seconds=1.5))
            if not self.door.is_idle:
                break
        answered_config = None
        while not self.door.is_idle:
            if self.door.state == "answering" and self.door.verifier_config is not answered_config:
                answered_config = self.door.verifier_config
                self._clear_replay_history()
                answer = answer_speaker.draw_answer(answered_config.prompt, self.rng)
                self.feed_audio(channel.render_speech(answer, leading_seconds=self.rng.uniform(*REACTION_SECONDS)))
            self.feed_audio(channel.read_noise(STEP_SECONDS))  # a longer block would add to the reaction time
        unlock_times = self._unlock_times[first_unlock_index:]
        seconds_to_unlock = unlock_times[0] - start_time if unlock_times else None
        return VisitResult(self.events[first_event_index:], passphrase_count, seconds_to_unlock)

    def _clear_replay_history(self):
        """Let a take stand for a new utterance, since the corpus has fewer takes than the simulation has visits."""
        for name in self.door.authorized_names:
            self._replay_history.remove_profile(name)

    def _generate_prompt(self):
        return "".join(map(str, self.rng.permutation(10)[:PROMPT_DIGITS]))

    def _play_sound(self, sound):
        """Start playback of `sound`, which reaches the microphone through the visit's room response."""
        samples = render_door_sound(sound)
        self._playback = Future()
        self._playback_end_time = self.now + len(samples) / SAMPLE_RATE
        echo = self._channel.apply_room_response(samples, leading_seconds=0, trailing_seconds=1)
        self._pending_echo = LOUDSPEAKER_GAIN * echo
        return self._playback


def select_passphrases(speaker_directory):
    """Return the passphrases whose words the group of `speaker_directory` has recorded."""
    return PASSPHRASES if (speaker_directory / PASSPHRASES[0].split()[0]).is_dir() else DIGIT_PASSPHRASES


def draw_household(corpus_directory, rng):
    """Return a random household, with one `CorpusSpeaker` for each of `PASSPHRASES`, and the remaining speakers."""
    directories = list_word_speakers(corpus_directory)
    passphrases = select_passphrases(directories[0])
    speakers = [
        CorpusSpeaker(directories[directory_index], passphrases[index % len(PASSPHRASES)])
        for index, directory_index in enumerate(rng.permutation(len(directories)))
    ]
    return speakers[: len(PASSPHRASES)], speakers[len(PASSPHRASES) :]
