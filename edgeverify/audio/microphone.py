"""Live capture through PortAudio. When a device is unplugged, PortAudio may block or stall without an error."""

import atexit
import contextlib
import math
import os
import queue
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from edgeverify.audio.resample import Resampler
from edgeverify.audio.sound_cards import list_card_ports
from edgeverify.audio.stream import Discontinuity
from edgeverify.common.arrays import Floats
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import EdgeVerifyError

READ_TIMEOUT_SECONDS = 2.0
# Unread audio beyond this is dropped and reported as a Discontinuity. It covers one attempt's second-pass inference on
# a slow board: five calls of about 3 s.
MAX_BACKLOG_SECONDS = 20.0
_OPEN_TIMEOUT_SECONDS = 10.0
_CLOSE_TIMEOUT_SECONDS = 1.0
_LATENCY_SECONDS = 0.16  # ALSA divides this into four periods, so the callback runs about every 40 ms
_CARD_NUMBER_PATTERN = re.compile(r"\s*\((?:plug)?hw:(?P<card>\d+),(?P<device>\d+)\)")


class MicrophoneError(EdgeVerifyError):
    """The microphone is missing, busy or unresponsive."""


@dataclass(frozen=True)
class InputDevice:
    """A PortAudio capture device."""

    index: int
    name: str  # without the ALSA card number, which can change at reboot
    channel_count: int
    sample_rate: float  # Hz
    is_default: bool
    port: str | None = None  # where its card is plugged in, then ",N" unless it is the card's device 0

    @property
    def label(self) -> str:
        """The quoted name and port, either of which can select the device."""
        return repr(self.name) if self.port is None else f"{self.name!r} on port {self.port!r}"


def list_input_devices() -> list[InputDevice]:
    """Return the capture devices that were available when this process initialized PortAudio."""
    portaudio = _load_portaudio()
    default_index = portaudio.default.device[0]
    card_ports = list_card_ports()
    return [
        InputDevice(
            index,
            _strip_card_number(info["name"]),
            channel_count,
            info["default_samplerate"],
            index == default_index,
            _find_port(info["name"], card_ports),
        )
        for index, info in enumerate(portaudio.query_devices())
        if (channel_count := info["max_input_channels"])
    ]


def select_device(devices: Sequence[InputDevice], name: str | None) -> InputDevice:
    """Return the device whose port or name equals `name`, else the only one whose name contains it, ignoring case.

    If `name` is None, return the default device. Raise MicrophoneError unless exactly one device matches.
    """
    if not devices:
        raise MicrophoneError("no microphone found: plug one in, stop any program that uses it, or give an audio file")
    if name is None:
        matches = [device for device in devices if device.is_default]
    else:
        query = _strip_card_number(name).casefold()
        matches = [
            device for device in devices if query in (device.name.casefold(), (device.port or device.name).casefold())
        ]
        matches = matches or [device for device in devices if query in device.name.casefold()]
    if len(matches) == 1:
        return matches[0]
    names = ", ".join(device.label for device in matches or devices)
    if matches:
        raise MicrophoneError(f"several microphones match {name!r}: give the name or the port of one of {names}")
    cause = "there is no default microphone" if name is None else f"no free microphone matches {name!r}"
    raise MicrophoneError(f"{cause}: name one of {names}")


class Microphone:
    """A context manager that captures one channel as 16 kHz blocks. Iterate over it or call `read_block`.

    Args:
        device: A device name for `select_device`; None selects the default device.
        channel: The channel number, starting at 1.
        silence_timeout: The seconds of constant signal after which `read_block` raises MicrophoneError.
    """

    def __init__(self, device: str | None = None, channel: int = 1, silence_timeout: float = math.inf) -> None:
        self._device_name = device
        self._channel = channel
        self._silence_timeout = silence_timeout
        self._blocks: queue.SimpleQueue[bytes | Discontinuity] = queue.SimpleQueue()
        self._queued_frame_count = 0  # written only by the callback thread
        self._read_frame_count = 0  # written only by the reader thread
        self._constant_frame_count = 0
        self._is_dropping = False
        self.discontinuity_count = 0
        self.has_signal = False  # whether any block so far was not digital silence

    def __enter__(self) -> Self:
        try:
            _call_with_timeout(self._open_stream, _OPEN_TIMEOUT_SECONDS)
        except TimeoutError:
            raise MicrophoneError(
                f"the sound system does not answer within {_OPEN_TIMEOUT_SECONDS:g} s: "
                "restart it, or replug the microphone"
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(TimeoutError):
            _call_with_timeout(self._stream.close, _CLOSE_TIMEOUT_SECONDS)

    def __iter__(self) -> Iterator[Floats | Discontinuity]:
        while True:
            yield self.read_block()

    @property
    def is_drained(self) -> bool:
        """Whether the queue is empty, so that `read_block` would block."""
        return self._blocks.empty()

    def read_block(self) -> Floats | Discontinuity:
        """Return the next block, which may be empty. Raise MicrophoneError after READ_TIMEOUT_SECONDS without one."""
        try:
            # PortAudio reports an unplugged device as active, so only a timeout detects it.
            block = self._blocks.get(timeout=READ_TIMEOUT_SECONDS)
        except queue.Empty:
            raise MicrophoneError(
                f"microphone {self.device.name!r} gave no audio for {READ_TIMEOUT_SECONDS:g} s: "
                "check that it is plugged in"
            ) from None
        if isinstance(block, Discontinuity):
            self.discontinuity_count += 1
            self._resampler = Resampler(self.device.sample_rate)
            return block
        # The stream interleaves channels 1 to `_channel`, so the selected channel is the last of each frame.
        samples = np.frombuffer(block, np.float32)[self._channel - 1 :: self._channel].copy()
        self._read_frame_count += len(samples)
        is_constant = (samples == samples[:1]).all()
        self.has_signal = self.has_signal or not is_constant
        self._constant_frame_count = self._constant_frame_count + len(samples) if is_constant else 0
        if self._constant_frame_count > self._silence_timeout * self.device.sample_rate:
            raise MicrophoneError(
                f"microphone {self.device.name!r} gave digital silence for {self._silence_timeout:g} s: "
                "unmute it, or choose another channel"
            )
        return self._resampler.resample_block(samples)

    def _open_stream(self) -> None:
        device = select_device(list_input_devices(), self._device_name)
        self.device = device
        if not 1 <= self._channel <= device.channel_count:
            raise MicrophoneError(f"{device.name!r} has no channel {self._channel}: choose 1 to {device.channel_count}")
        if device.sample_rate < SAMPLE_RATE:
            raise MicrophoneError(
                f"{device.name!r} records at {device.sample_rate:g} Hz: use a device with {SAMPLE_RATE} Hz or more"
            )
        self._resampler = Resampler(device.sample_rate)
        portaudio = _load_portaudio()
        try:
            self._stream = portaudio.RawInputStream(
                device=device.index,
                samplerate=device.sample_rate,
                channels=self._channel,
                dtype="float32",
                blocksize=0,
                latency=_LATENCY_SECONDS,
                callback=self._enqueue_block,
            )
            self._stream.start()
        except portaudio.PortAudioError as error:
            raise MicrophoneError(
                f"cannot open microphone {device.name!r} ({error.args[0]}): "
                "plug it in, or stop the program that uses it"
            ) from None

    def _enqueue_block(self, data: Any, frame_count: int, _time: Any, status: Any) -> None:
        """Copy `data` to the queue. This callback runs on PortAudio's thread and must not block."""
        backlog_frame_count = self._queued_frame_count - self._read_frame_count
        is_full = backlog_frame_count > MAX_BACKLOG_SECONDS * self.device.sample_rate
        if (is_full or status.input_overflow) and not self._is_dropping:
            self._blocks.put(Discontinuity())
        self._is_dropping = is_full
        if not is_full:
            self._queued_frame_count += frame_count
            self._blocks.put(bytes(data))


def _strip_card_number(name: str) -> str:
    return _CARD_NUMBER_PATTERN.sub("", name)


def _find_port(portaudio_name: str, card_ports: dict[int, str]) -> str | None:
    match = _CARD_NUMBER_PATTERN.search(portaudio_name)
    if not match or not (port := card_ports.get(int(match["card"]))):
        return None
    return port if match["device"] == "0" else f"{port},{match['device']}"


def _load_portaudio() -> Any:
    """Import sounddevice lazily: the import initializes PortAudio, which file input must not require."""
    try:
        import sounddevice
    except OSError:
        raise MicrophoneError("PortAudio is missing: run `sudo apt install libportaudio2`, or give a file") from None
    return sounddevice


def _call_with_timeout(function: Callable[[], None], timeout: float) -> None:
    """Call `function` on a daemon thread. Raise TimeoutError if it does not return within `timeout` seconds."""
    future: Future[None] = Future()

    def run_function() -> None:
        try:
            function()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    saved_stderr = os.dup(2)
    threading.Thread(target=run_function, daemon=True).start()
    try:
        future.result(timeout)
    except TimeoutError:
        os.dup2(saved_stderr, 2)  # sounddevice redirects stderr while PortAudio initializes
        # sounddevice's exit handler would also block. Handlers run in reverse order, so this one exits first.
        atexit.register(os._exit, 2)
        raise
    finally:
        os.close(saved_stderr)
