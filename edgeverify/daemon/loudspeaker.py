"""Tones and synthesized speech. Subprocesses play them, so that a hung sound device cannot block the daemon."""

import io
import json
import re
import string
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import numpy as np
import soundfile
import soxr

from edgeverify.audio.sound_cards import list_card_ports
from edgeverify.common.arrays import Floats
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.daemon.audio_config import LoudspeakerConfig
from edgeverify.daemon.spoken_messages import load_messages
from edgeverify.door.messages import PlaySound, Tone
from edgeverify.schema.enrollment_events import TakePrompt, TakeRejected

PLAYBACK_SAMPLE_RATE = 22050  # the output rate of espeak-ng
NOTE_SECONDS = 0.12
MESSAGE_WORDS_PER_MINUTE = 175  # espeak-ng's default
SUBPROCESS_TIMEOUT_SECONDS = 5.0  # playback adds the duration of the audio

_PAUSE_SECONDS = 0.25  # after a message, if more speech follows
_DIGIT_PAUSE_SECONDS = 0.04
_SILENCE_AMPLITUDE = 0.001
_MIN_SPEECH_AMPLITUDE = 0.05  # speech peaks above 0.3; for text that a voice cannot pronounce, espeak-ng writes zeros
_NOTE_FREQUENCIES_HZ: dict[Tone, tuple[int, ...]] = {
    "ready": (880,),
    "opened": (660, 880, 1320),
    "refused": (440, 330),
    "locked-out": (330, 330, 330),
}


class Loudspeaker:
    """Plays audio in submission order. Each future completes when its playback ends, or holds an EdgeVerifyError."""

    def __init__(self, config: LoudspeakerConfig) -> None:
        self._config = config
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._sample_rate: int | None = None  # of the device, in Hz; queried before the first playback

    def play_sound(self, sound: PlaySound) -> Future[None]:
        """Queue the tone and prompt of `sound`."""
        return self._executor.submit(lambda: self._play_samples(render_sound(sound, self._config)))

    def speak_instruction(self, event: TakePrompt | TakeRejected) -> Future[None]:
        """Queue the instruction for `event`, then its digits."""
        return self._executor.submit(lambda: self._play_samples(render_instruction(event, self._config)))

    def _play_samples(self, samples: Floats) -> None:
        # aplay does not resample: a device without the requested rate would play the audio at the wrong speed.
        sample_rate = self._sample_rate or self._query_sample_rate()
        self._sample_rate = None  # stays unset after a failure, since the device may be replaced
        self._run_aplay(soxr.resample(samples, PLAYBACK_SAMPLE_RATE, sample_rate), sample_rate)
        self._sample_rate = sample_rate

    def _query_sample_rate(self) -> int:
        """Return the device's supported rate that is nearest to PLAYBACK_SAMPLE_RATE."""
        setup = self._run_aplay(np.zeros(0, np.float32), PLAYBACK_SAMPLE_RATE, "-v").stderr
        # The dump lists each plugin of the chain, starting with the one that receives the samples.
        if match := re.search(rb"^ +rate +: (\d+)$", setup, re.MULTILINE):
            return int(match[1])
        raise EdgeVerifyError("aplay failed: it reported no sample rate. Check [loudspeaker] device.")

    def _run_aplay(self, samples: Floats, sample_rate: int, *options: str) -> subprocess.CompletedProcess[bytes]:
        format_options = ["-t", "raw", "-f", "S16_LE", "-r", str(sample_rate)]
        return _run_command(
            ["aplay", "-q", *options, f"--device={_resolve_device(self._config.device)}", *format_options],
            (np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes(),
            timeout=len(samples) / sample_rate + SUBPROCESS_TIMEOUT_SECONDS,
            config_key="[loudspeaker] device",
        )


def validate_speech(config: LoudspeakerConfig) -> None:
    """Raise EdgeVerifyError unless every digit and every overridden message of `config` is audible."""
    for digit in string.digits:
        _synthesize_speech(digit, config.language, config.digit_words_per_minute)
    messages = load_messages(config)
    for key in ("locked_out", *config.messages):
        _synthesize_speech(*messages[key])


def render_sound(sound: PlaySound, config: LoudspeakerConfig) -> Floats:
    """Return the tone, lockout message and prompt of `sound` as mono samples at `PLAYBACK_SAMPLE_RATE`."""
    speech = _render_speech(["locked_out"] if sound.tone == "locked-out" else [], sound.prompt or "", config)
    return np.concatenate([*map(_synthesize_note, _NOTE_FREQUENCIES_HZ[sound.tone]), speech])


def render_instruction(event: TakePrompt | TakeRejected, config: LoudspeakerConfig) -> Floats:
    """Return the speech for an enrollment `event` as mono samples at `PLAYBACK_SAMPLE_RATE`."""
    if isinstance(event, TakeRejected):
        return _render_speech([event.problem.name.lower()], "", config)
    return _render_speech(_select_instruction_keys(event), event.digits, config)


def _select_instruction_keys(prompt: TakePrompt) -> list[str]:
    if prompt.take_number == 1:
        return ["trial", f"{prompt.mode}_first"] if prompt.is_trial else [f"{prompt.mode}_first"]
    if prompt.digits:
        return ["challenge_groups"] if prompt.is_first_group else []
    return [f"{prompt.mode}_first" if prompt.is_trial else f"{prompt.mode}_next"]


def _render_speech(message_keys: list[str], digits: str, config: LoudspeakerConfig) -> Floats:
    """Return the messages and then `digits`."""
    messages = load_messages(config) if message_keys else {}
    segments = [_synthesize_speech(*messages[key]) for key in message_keys]
    if digits:
        # Synthesized as one sentence, the digits merge and are misheard several times as often at the same duration.
        words = [_synthesize_speech(digit, config.language, config.digit_words_per_minute) for digit in digits]
        segments.append(_join_segments(words, _DIGIT_PAUSE_SECONDS))
    return _join_segments(segments, _PAUSE_SECONDS)


def _join_segments(segments: list[Floats], pause_seconds: float) -> Floats:
    pause = np.zeros(round(pause_seconds * PLAYBACK_SAMPLE_RATE), np.float32)
    return np.concatenate([pause, *(part for segment in segments for part in (pause, segment))])[2 * len(pause) :]


def _resolve_device(device: str) -> str:
    """Return the ALSA name to play on. `device` is an ALSA name, or the port of a card."""
    for card_number, port in list_card_ports().items():
        if device == port:
            return f"plughw:{card_number}"
    # A name with arguments, such as hw:CARD=x or front:CARD=x, may accept only the card's own format and channels.
    return f"plug:{{SLAVE={json.dumps(device, ensure_ascii=False)}}}" if ":" in device else device


def _synthesize_note(frequency_hz: int) -> Floats:
    times = np.arange(int(NOTE_SECONDS * PLAYBACK_SAMPLE_RATE)) / PLAYBACK_SAMPLE_RATE
    envelope = np.sqrt(np.sin(np.pi * times / NOTE_SECONDS))
    return np.asarray(0.5 * envelope * np.sin(2 * np.pi * frequency_hz * times), np.float32)


@cache
def _synthesize_speech(text: str, language: str, words_per_minute: int = MESSAGE_WORDS_PER_MINUTE) -> Floats:
    """Return `text` without leading or trailing silence, during which the echo gate would discard an answer."""
    command = ["espeak-ng", "--stdout", "-z", "-s", str(words_per_minute), "-v", language]
    wav_data = _run_command(command, text.encode(), SUBPROCESS_TIMEOUT_SECONDS, "[loudspeaker] language").stdout
    samples, sample_rate = soundfile.read(io.BytesIO(wav_data), dtype="float32")
    if np.abs(samples).max(initial=0) < _MIN_SPEECH_AMPLITUDE:
        raise EdgeVerifyError(
            f"espeak-ng's voice {language!r} speaks {text!r} as silence. "
            "Choose another [loudspeaker] language, or change that text."
        )
    audible_indices = np.flatnonzero(np.abs(samples) > _SILENCE_AMPLITUDE)
    speech = samples[audible_indices[0] : audible_indices[-1] + 1]
    return np.asarray(soxr.resample(speech, sample_rate, PLAYBACK_SAMPLE_RATE))  # MBROLA voices have other rates


def _run_command(
    command: list[str], input_data: bytes, timeout: float, config_key: str
) -> subprocess.CompletedProcess[bytes]:
    """Run `command` and capture its output. On failure, raise EdgeVerifyError naming `config_key`."""
    try:
        return subprocess.run(command, input=input_data, capture_output=True, check=True, timeout=timeout)
    except OSError as error:
        problem = f"{error.strerror}. Install the packages espeak-ng and alsa-utils"
    except subprocess.TimeoutExpired:
        problem = f"timed out after {timeout:.0f} s. Check {config_key}"
    except subprocess.CalledProcessError as error:
        error_lines = error.stderr.decode(errors="replace").strip().splitlines() or [f"status {error.returncode}"]
        problem = f"{error_lines[0].rstrip('.')}. Check {config_key}"
    raise EdgeVerifyError(f"{command[0]} failed: {problem}.")
