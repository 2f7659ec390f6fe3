"""The `[microphone]` and `[loudspeaker]` sections of door.toml."""

from typing import Annotated

from msgspec import Meta, Struct, field

from edgeverify.common.text import SINGLE_LINE_PATTERN

# Short enough to be spoken within the state machine's timeouts.
_MessageText = Annotated[str, Meta(pattern=SINGLE_LINE_PATTERN, max_length=120)]


class MicrophoneConfig(Struct, frozen=True, kw_only=True):
    device: Annotated[
        str, Meta(pattern=SINGLE_LINE_PATTERN, description="part of a name, or a port, that `edgeverify doctor` lists")
    ]
    channel: Annotated[int, Meta(ge=1, le=32, description="the number of a channel, from 1")] = 1


class LoudspeakerConfig(Struct, frozen=True, kw_only=True):
    device: Annotated[str, Meta(pattern=SINGLE_LINE_PATTERN, description="a name that `aplay -L` lists")] = "default"
    language: Annotated[
        str,
        Meta(pattern=r"\A[A-Za-z0-9+_-]+\Z", description='a language that `espeak-ng --voices` lists, such as "en"'),
    ] = "en"
    digit_words_per_minute: Annotated[int, Meta(ge=80, le=300, description="a whole number from 80 to 300")] = 220
    lockout_message: Annotated[_MessageText | None, Meta(description="one line of at most 120 characters")] = None
    messages: Annotated[
        dict[str, _MessageText],
        Meta(description='a table of key = "text", each text one line of at most 120 characters'),
    ] = field(default_factory=dict)
