import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.daemon.config import load_config
from edgeverify.schema.events import DEFAULT_FALSE_ACCEPT_RATE

EXAMPLE = (Path(__file__).parents[2] / "deploy" / "door.example.toml").read_text()
FULL_EXAMPLE = re.sub(r"^#(?=[\[a-z])", "", EXAMPLE, flags=re.MULTILINE).replace('line = "dry-run"', 'line = "GPIO17"')


@pytest.fixture
def load_text(tmp_path):
    def load_text(content):
        path = tmp_path / "door.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return load_text


def test_example_is_dry_run_and_documents_actual_defaults(load_text):
    example_config = load_text(EXAMPLE)
    full_config = load_text(FULL_EXAMPLE)
    assert (example_config.policy.required_modes, example_config.lock.line, example_config.lock.unlock_seconds) == (
        ("phrase", "challenge"),
        "dry-run",
        3,
    )
    assert (
        replace(example_config.door, false_accept_rate=DEFAULT_FALSE_ACCEPT_RATE, model="campplus") == full_config.door
    )
    assert (example_config.loudspeaker, example_config.microphone) == (full_config.loudspeaker, full_config.microphone)
    assert full_config.policy.required_modes == ("challenge",)


@pytest.mark.parametrize(
    "content",
    [
        FULL_EXAMPLE.encode("utf-8-sig"),
        FULL_EXAMPLE.replace("\n", "\r\n"),
        FULL_EXAMPLE.replace("\n", " \t\n\n  ").rstrip(),
        FULL_EXAMPLE.replace("3.0", "3").replace("0.001", "1e-3").replace('"', "'"),
    ],
    ids=["bom", "crlf", "spaces", "literal-syntax"],
)
def test_encoding_and_formatting_variants_parse_identically(load_text, content):
    assert load_text(content) == load_text(FULL_EXAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("active_low = false\nunlock", "unlock", r"\[lock\] active_low is missing: set it to true if the pin is low"),
        ("active_low = true", 'active_low = "true"', r"\[button\] active_low must not be in quotes: set it to true"),
        ("active_low = true", "active_low = True", r"line \d+.*lower case"),
        ("unlock_seconds = 3.0", "unlock_seconds = 11", r"\[lock\] unlock_seconds has a bad value: .* 0.1 to 10\."),
        ("unlock_seconds = 3.0", "unlock_seconds = nan", r"\[lock\] unlock_seconds has a bad value"),
        ("unlock_seconds", "unlock_secs", r"\[lock\] 'unlock_secs' is not a known key: write unlock_seconds"),
        ("[lock]", "[Lock]", "'Lock' is not a known section: write lock"),
        ("[door]", "", r"'mode' is not a \[section\]"),
        ('mode = "challenge"', 'mode = "Phrase"', r'\[door\] mode has a bad value: set it to "challenge"'),
        ("\nfalse_accept_rate = 0.001", "\nfalse_accept_rate = 0.1", r"\[door\] false_accept_rate has a bad value"),
        ('device = "USB"', "", r"\[microphone\] device is missing"),
        ('device = "USB"', "device = \u201cUSB\u201d", 'straight "quotes"'),
        ('"GPIO22"', '"GPIO17"', r"\[led\] line is also that of \[lock\]"),
        ('"homeassistant.local"', '"mqtt://broker"', r"\[mqtt\] host has a bad value"),
        ('"homeassistant.local"', '"broker:1883"', r"\[mqtt\] host has a bad value: .* or a port"),
        ('"homeassistant.local"', '"broker..local"', r"\[mqtt\] host has a bad value"),
        ("port = 8883", "port = 0", r"\[mqtt\] port has a bad value"),
        ('username = "door"', "", r"\[mqtt\] username is missing"),
        ("tls = true", "", "set tls = true"),
        ('name = "door"\ndisc', 'name = "a/#"\ndisc', r"\[mqtt\] name has a bad value"),
    ],
)
def test_error_names_file_key_and_fix(load_text, old, new, message):
    assert old in FULL_EXAMPLE
    with pytest.raises(EdgeVerifyError, match=rf"door\.toml: .*{message}"):
        load_text(FULL_EXAMPLE.replace(old, new))


def test_challenge_mode_requires_loudspeaker_and_free_mode_requires_button(load_text):
    without_loudspeaker = EXAMPLE.replace("[loudspeaker]", "")
    with pytest.raises(EdgeVerifyError, match=r"\[loudspeaker\] is missing"):
        load_text(without_loudspeaker)
    assert load_text(without_loudspeaker.replace('#mode = "challenge"', 'mode = "phrase"')).policy.required_modes == (
        "phrase",
    )
    with pytest.raises(EdgeVerifyError, match=r"add a \[button\]"):
        load_text(without_loudspeaker.replace('#mode = "challenge"', 'mode = "free"'))


def test_unreadable_file_is_reported(load_text, tmp_path):
    with pytest.raises(EdgeVerifyError, match="save it as UTF-8"):
        load_text(EXAMPLE.encode("utf-16"))
    with pytest.raises(EdgeVerifyError, match="No such file"):
        load_config(tmp_path / "missing.toml")


LINES = [line for line in FULL_EXAMPLE.splitlines() if line and not line.startswith("#")]
value_strategy = st.one_of(
    st.integers().map(str),
    st.floats().map(str),
    st.text().map(lambda text: f'"{text}"'),
    st.sampled_from(["true", "[]", "{}", "{a = 1}", "2027-01-01", '"free"', '"dry-run"', '"\\u0000"', "9" * 5000]),
)
edit_strategy = st.tuples(
    st.integers(0, len(LINES) - 1), st.sampled_from(["value", "value", "drop", "replace"]), value_strategy
)


@settings(derandomize=True, max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(edit_strategy, min_size=1, max_size=3))
def test_any_edit_gives_safe_config_or_single_line_error(load_text, edits):
    lines = list(LINES)
    for index, operation, value in edits:
        lines[index] = {"value": f"{lines[index].split('=')[0]}= {value}", "drop": "", "replace": value}[operation]
    try:
        config = load_text("\n".join(lines))
    except EdgeVerifyError as error:
        assert str(error).isprintable() and "change me" not in str(error)
    else:
        assert 0 < config.lock.unlock_seconds <= 10 and 0 < (config.door.false_accept_rate or 0.001) <= 0.01
        assert config.lock.line == "dry-run" or isinstance(config.lock.active_low, bool)
        assert config.button or config.door.mode != "free"


SMART_LOCK_EXAMPLE = re.sub(
    r"^\[lock\]$.*?unlock_seconds = 3.0|^#   ", "", FULL_EXAMPLE, flags=re.MULTILINE | re.DOTALL
)


def test_smart_lock_example_uses_no_lock_pin(load_text):
    config = load_text(SMART_LOCK_EXAMPLE)
    assert (config.smart_lock.payload, config.lock_name) == ('{"state": "UNLOCK"}', "mqtt:zigbee2mqtt/front_door/set")
    assert list(config.pins) == ["button", "led", "pause"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n[button]", '\n[lock]\nline = "dry-run"\n[button]', r"\[smart_lock\] replaces \[lock\]"),
        ("front_door/set", "+/set", r"\[smart_lock\] topic has a bad value"),
        ("front_door/set", "front_door/set ", r"\[smart_lock\] topic has a bad value"),
        ("zigbee2mqtt/front_door/set", "edgeverify/door/pause", "uses for another purpose"),
        ("""'{"state": "UNLOCK"}'""", '{state = "UNLOCK"}', r"\[smart_lock\] payload has a bad value: .* in quotes"),
        (SMART_LOCK_EXAMPLE[SMART_LOCK_EXAMPLE.index("\n[mqtt]") :], "", r"add \[mqtt\]"),
    ],
    ids=["both-locks", "wildcard", "trailing-space", "own-topic", "unquoted-payload", "no-broker"],
)
def test_smart_lock_error_names_fix(load_text, old, new, message):
    assert old in SMART_LOCK_EXAMPLE
    with pytest.raises(EdgeVerifyError, match=message):
        load_text(SMART_LOCK_EXAMPLE.replace(old, new))
