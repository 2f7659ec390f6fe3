"""The text of everything that the door speaks: the shipped language files, and the user's overrides."""

import re
from pathlib import Path
from typing import NamedTuple

import tomli

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.daemon.audio_config import LoudspeakerConfig

LANGUAGE_DIRECTORY = Path(__file__).with_name("languages")
FALLBACK_LANGUAGE = "en"


class SpokenMessage(NamedTuple):
    text: str
    language: str  # the espeak-ng voice that speaks `text`


def load_messages(config: LoudspeakerConfig) -> dict[str, SpokenMessage]:
    """Return every message by key. One that `config.language` lacks is in English, with an English voice.

    Raises EdgeVerifyError if `config.messages` has an unknown key.
    """
    messages = {key: SpokenMessage(text, FALLBACK_LANGUAGE) for key, text in _read_language(FALLBACK_LANGUAGE).items()}
    for key in config.messages:
        if key not in messages:
            raise EdgeVerifyError(
                f"[loudspeaker.messages] {key!r} is not a known key: remove it, or use one of {', '.join(messages)}."
            )
    base_language = re.split("[-+_]", config.language.lower())[0]  # without a region or variant, as in "fr-be+f3"
    texts = _read_language(base_language) | config.messages
    if config.lockout_message is not None:
        texts["locked_out"] = config.lockout_message
    return messages | {key: SpokenMessage(text, config.language) for key, text in texts.items()}


def _read_language(language: str) -> dict[str, str]:
    path = LANGUAGE_DIRECTORY / f"{language}.toml"
    return tomli.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
