import string
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soxr

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.daemon.audio_config import LoudspeakerConfig
from edgeverify.daemon.loudspeaker import (
    PLAYBACK_SAMPLE_RATE,
    Loudspeaker,
    render_instruction,
    render_sound,
    validate_speech,
)
from edgeverify.door.messages import PlaySound
from edgeverify.schema.enrollment_events import TakeProblem, TakePrompt, TakeRejected
from edgeverify.schema.modes import MODES
from tests.support.environment import require_condition, require_programs
from tests.support.sound_cards import FIRST_PORT, mock_card_ports

ENGLISH = LoudspeakerConfig()
GERMAN = LoudspeakerConfig(language="de")
PROMPT = PlaySound("ready", "40719")
INSTRUCTION_EVENTS = [
    *map(TakeRejected, TakeProblem),
    *(TakePrompt(mode, take_number=number) for mode in ("free", "phrase") for number in (1, 2)),
    *(TakePrompt(mode, is_trial=True) for mode in MODES),
    TakePrompt("challenge", take_number=11, digits="40719", is_first_group=True),
]


@pytest.fixture(autouse=True)
def require_synthesizer():
    require_programs("espeak-ng")


@pytest.fixture
def played_audio_path(tmp_path, monkeypatch):
    """The output file of card 3, which has only 48 kHz. The device `mono` converts its format, but not its rate."""
    require_programs("aplay", "gcc")
    require_condition(Path("/usr/include/alsa/pcm_external.h").exists(), "needs libasound2-dev")
    library_path = tmp_path / "card.so"
    source_path = Path(__file__).with_name("usb_loudspeaker.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-DPIC", "-o", library_path, source_path, "-lasound"], check=True)
    card_definition = f'@args [ CARD ] @args.CARD.type string type usb_loudspeaker sink "{tmp_path}/played.raw"'
    (tmp_path / "card.conf").write_text(
        f'pcm_type.usb_loudspeaker.lib "{library_path}"\n'
        f"pcm.!hw {{ {card_definition} }}\n"
        'pcm.!plughw { @args [ CARD ] @args.CARD.type string type plug slave.pcm "hw:3" }\n'
        'pcm.mono { type route slave { pcm "hw:3" format S32_LE channels 2 } ttable.0.0 1 ttable.0.1 1 }\n'
    )
    monkeypatch.setenv("ALSA_CONFIG_PATH", f"/usr/share/alsa/alsa.conf:{tmp_path}/card.conf")
    mock_card_ports(tmp_path, monkeypatch, {FIRST_PORT: 3})
    return tmp_path / "played.raw"


def test_prompt_depends_on_digits_and_language_and_has_no_trailing_silence():
    samples = render_sound(PROMPT, ENGLISH)
    assert len(render_sound(PlaySound("ready", "62583"), ENGLISH)) != len(samples)
    assert len(render_sound(PROMPT, GERMAN)) != len(samples)
    assert np.abs(samples[-PLAYBACK_SAMPLE_RATE // 8 :]).max() > 0.01  # silence would extend the echo gate


def test_prompt_lasts_under_two_seconds_unless_it_is_slowed():
    slow_samples = render_sound(PROMPT, LoudspeakerConfig(digit_words_per_minute=130))
    assert len(render_sound(PROMPT, ENGLISH)) < 2 * PLAYBACK_SAMPLE_RATE < len(slow_samples)


def test_lockout_includes_speech_and_refusal_is_only_a_tone():
    assert len(render_sound(PlaySound("refused"), ENGLISH)) < PLAYBACK_SAMPLE_RATE / 2
    assert len(render_sound(PlaySound("locked-out"), ENGLISH)) > 2 * PLAYBACK_SAMPLE_RATE


@pytest.mark.parametrize("language", ["de", "es", "fr", "nl"])
def test_every_instruction_follows_the_language(language):
    config = LoudspeakerConfig(language=language)
    validate_speech(config)
    for event in INSTRUCTION_EVENTS:
        assert not np.array_equal(render_instruction(event, config), render_instruction(event, ENGLISH)), event


@pytest.mark.parametrize("device", ["hw:CARD=Device", "mono", FIRST_PORT])
def test_card_with_only_48_khz_plays_at_the_right_speed(played_audio_path, device):
    Loudspeaker(LoudspeakerConfig(device=device)).play_sound(PROMPT).result()
    expected = soxr.resample(render_sound(PROMPT, ENGLISH), PLAYBACK_SAMPLE_RATE, 48000)
    played = np.trim_zeros(np.fromfile(played_audio_path, "<i4")[::2], "f") / 2**31
    assert len(played) >= len(expected)
    # Compared as envelopes of 10 ms, since ALSA's resampler has another delay.
    envelopes = [samples[: len(expected) // 480 * 480].reshape(-1, 480).std(axis=1) for samples in (played, expected)]
    assert np.corrcoef(envelopes)[0, 1] > 0.98


def test_voice_is_refused_if_any_digit_is_silent():
    """espeak-ng 1.51 lists Hebrew, but has no words for its digits."""
    outputs = [subprocess.check_output(["espeak-ng", "--stdout", "-v", "he", digit]) for digit in string.digits]
    if all(np.frombuffer(output[44:], "<i2").any() for output in outputs):
        validate_speech(LoudspeakerConfig(language="he"))
    else:
        with pytest.raises(EdgeVerifyError, match=r"as silence.*\[loudspeaker\] language"):
            validate_speech(LoudspeakerConfig(language="he"))
