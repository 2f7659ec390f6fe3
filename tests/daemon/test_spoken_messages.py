import tomllib

import pytest

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.daemon.audio_config import LoudspeakerConfig
from edgeverify.daemon.spoken_messages import LANGUAGE_DIRECTORY, SpokenMessage, load_messages
from edgeverify.daemon.startup import load_dependencies
from tests.support.environment import require_programs

ENGLISH_MESSAGES = load_messages(LoudspeakerConfig())


def load_loudspeaker_section(tmp_path, text):
    """Return the section as the daemon and `run --check` load it."""
    require_programs("espeak-ng")
    config_path = tmp_path / "door.toml"
    config_path.write_text(f'[microphone]\ndevice = "none"\n[lock]\nline = "dry-run"\n[loudspeaker]\n{text}', "utf-8")
    return load_dependencies(config_path, tmp_path)[0].loudspeaker


@pytest.mark.parametrize("language", ["de", "es", "fr", "nl"])
def test_language_file_translates_every_message(language):
    texts = tomllib.loads((LANGUAGE_DIRECTORY / f"{language}.toml").read_text("utf-8"))
    assert texts.keys() == ENGLISH_MESSAGES.keys()
    assert not set(texts.values()) & {message.text for message in ENGLISH_MESSAGES.values()}


@pytest.mark.parametrize("language", ["fr", "fr-be", "FR", "fr+f3"])
def test_regional_voice_uses_the_messages_of_its_language(language):
    assert load_messages(LoudspeakerConfig(language=language))["phrase_next"] == SpokenMessage("Encore.", language)


def test_override_uses_the_configured_voice_and_a_missing_translation_uses_the_english_one(tmp_path):
    config = load_loudspeaker_section(tmp_path, 'language = "it"\n[loudspeaker.messages]\nphrase_next = "Di più."\n')
    assert load_messages(config) == ENGLISH_MESSAGES | {"phrase_next": SpokenMessage("Di più.", "it")}


def test_lockout_message_overrides_the_language_file(tmp_path):
    config = load_loudspeaker_section(tmp_path, 'language = "de"\nlockout_message = "Gesperrt."\n')
    assert load_messages(config)["locked_out"] == SpokenMessage("Gesperrt.", "de")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('messages.again = "Again."', "'again' is not a known key: .* phrase_next"),
        ('messages.trial = "..."', "speaks '...' as silence"),
        ('lockout_message = "..."', "speaks '...' as silence"),
        ("messages.trial = 3", r"\[loudspeaker\] messages has a bad value"),
        (f'messages.trial = "{"x" * 121}"', "at most 120 characters"),
    ],
)
def test_invalid_message_is_refused_at_start(tmp_path, text, expected_message):
    with pytest.raises(EdgeVerifyError, match=expected_message):
        load_loudspeaker_section(tmp_path, text)
