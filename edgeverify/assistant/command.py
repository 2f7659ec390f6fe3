"""The audio of one voice command."""

from wyoming.audio import AudioChunk, AudioChunkConverter
from wyoming.event import Event

from edgeverify.assistant.streams import ProtocolError

MAX_COMMAND_SECONDS = 60
SAMPLE_WIDTH = 2  # bytes

_SUPPORTED_FORMATS = {"rate": range(8000, 96_001), "width": (1, 2, 4), "channels": range(1, 9)}


class Command:
    """Collects the `audio-chunk` events of a command.

    Attributes:
        pcm: The audio so far, as 16-bit mono PCM.
        sample_rate: The rate of `pcm` in Hz.
        is_stopped: Whether `audio-stop` has been received.
    """

    def __init__(self) -> None:
        self.pcm = bytearray()
        self.sample_rate = 16_000
        self.is_stopped = False
        self._converter = AudioChunkConverter(width=SAMPLE_WIDTH, channels=1)

    def append_chunk(self, event: Event) -> None:
        """Add the audio of `event`. Raises ProtocolError for an unsupported format, or above `MAX_COMMAND_SECONDS`."""
        for key, supported_values in _SUPPORTED_FORMATS.items():
            value = (event.data or {}).get(key)
            if type(value) is not int or value not in supported_values:
                raise ProtocolError(f"an audio-chunk has a missing or unsupported {key}")
        chunk = AudioChunk.from_event(event)
        if len(chunk.audio) % (chunk.width * chunk.channels):
            raise ProtocolError("an audio-chunk ends within a sample")
        if self.pcm and chunk.rate != self.sample_rate:
            raise ProtocolError(f"the rate changed from {self.sample_rate} to {chunk.rate} Hz within a command")
        self.sample_rate = chunk.rate
        if len(self.pcm) // SAMPLE_WIDTH + chunk.samples > MAX_COMMAND_SECONDS * chunk.rate:
            raise ProtocolError(f"a command exceeds the limit of {MAX_COMMAND_SECONDS} s")
        self.pcm += self._converter.convert(chunk).audio
