"""Parses and validates door.toml. Each key's `description` is the fix that an error about the key gives."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
import tomli
from msgspec import Meta, Struct

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.text import SINGLE_LINE_PATTERN
from edgeverify.daemon.audio_config import LoudspeakerConfig, MicrophoneConfig
from edgeverify.door.machine import DoorPolicy
from edgeverify.hardware.pin_config import DRY_RUN, PinConfig
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.schema.prompts import CHALLENGES_PER_ROUND

DEFAULT_UNLOCK_SECONDS = 3.0
MAX_UNLOCK_SECONDS = 10.0

_SYNTAX_HINT = (
    'write each key once, as key = value, with plain spaces, text in straight "quotes" and true in lower case'
)
_HOST_PATTERN = r"\A(([A-Za-z0-9_-]{1,63}(\.|\Z))+|([0-9A-Fa-f]{0,4}:){2,7}[0-9A-Fa-f]{0,4})\Z"  # DNS, IPv4 or IPv6
_TOPIC_LEVEL_PATTERN = r"\A[A-Za-z0-9_-]{1,64}\Z"
_TOPIC_PATTERN = r"\A(?![$\s])[^+#\x00-\x1f\x7f-\x9f]{1,512}(?<!\s)\Z"


class DoorConfig(Struct, frozen=True, kw_only=True):
    mode: Annotated[Mode, Meta(description='"challenge", "phrase" or "free"')] = "challenge"
    false_accept_rate: Annotated[
        Annotated[float, Meta(ge=1e-6, le=0.01)] | None, Meta(description="a number from 0.000001 to 0.01")
    ] = None
    passphrase_false_accept_rate: Annotated[
        float, Meta(ge=1e-6, le=0.1, description="a number from 0.000001 to 0.1")
    ] = 0.02
    failures_per_day: Annotated[
        int, Meta(ge=CHALLENGES_PER_ROUND, le=100, description=f"an integer from {CHALLENGES_PER_ROUND} to 100")
    ] = 20
    model: Annotated[
        Annotated[str, Meta(pattern=SINGLE_LINE_PATTERN)] | None,
        Meta(description="a name that `edgeverify model list` shows, or the path of a model"),
    ] = None
    llr_only: Annotated[bool, Meta(description="true or false")] = False


class LockConfig(PinConfig, frozen=True, kw_only=True):
    unlock_seconds: Annotated[
        float, Meta(ge=0.1, le=MAX_UNLOCK_SECONDS, description=f"a number from 0.1 to {MAX_UNLOCK_SECONDS:g}")
    ] = DEFAULT_UNLOCK_SECONDS


class SmartLockConfig(Struct, frozen=True, kw_only=True):
    topic: Annotated[
        str,
        Meta(
            pattern=_TOPIC_PATTERN, description='the topic that unlocks, without + or #, such as "zigbee2mqtt/lock/set"'
        ),
    ]
    payload: Annotated[
        str, Meta(min_length=1, max_length=4096, description="""the message in quotes, such as '{"state": "UNLOCK"}'""")
    ]


TopicSuffix = Literal["event", "state", "availability", "pause"]


class MqttConfig(Struct, frozen=True, kw_only=True):
    host: Annotated[
        str, Meta(pattern=_HOST_PATTERN, description="the broker's host name or address, without mqtt:// or a port")
    ]
    port: Annotated[Annotated[int, Meta(ge=1, le=65535)] | None, Meta(description="an integer from 1 to 65535")] = None
    username: Annotated[str | None, Meta(description="the user name, in quotes")] = None
    password: Annotated[str | None, Meta(description="the password, in quotes")] = None
    tls: Annotated[bool, Meta(description="true or false")] = False
    ca_file: Annotated[str | None, Meta(description="the path of the certificate that signed the broker's")] = None
    name: Annotated[str, Meta(pattern=_TOPIC_LEVEL_PATTERN, description="a word of letters, digits, - and _")] = "door"
    discovery_prefix: Annotated[
        str, Meta(pattern=_TOPIC_LEVEL_PATTERN, description="a word of letters, digits, - and _")
    ] = "homeassistant"
    pause_switch: Annotated[bool, Meta(description="true or false")] = False

    @property
    def device_id(self) -> str:
        """The MQTT client identifier, and the device's identifier in Home Assistant."""
        return f"edgeverify-{self.name}"

    def format_topic(self, suffix: TopicSuffix) -> str:
        """Return one of the daemon's own topics."""
        return f"edgeverify/{self.name}/{suffix}"


class DaemonConfig(Struct, frozen=True, kw_only=True):
    """The whole file: one field per section."""

    microphone: MicrophoneConfig
    lock: LockConfig | None = None  # exactly one of these two is set
    smart_lock: SmartLockConfig | None = None
    door: DoorConfig = DoorConfig()
    loudspeaker: LoudspeakerConfig | None = None
    button: PinConfig | None = None
    led: PinConfig | None = None
    pause: PinConfig | None = None
    mqtt: MqttConfig | None = None

    @property
    def policy(self) -> DoorPolicy:
        return DoorPolicy(
            mode=self.door.mode,
            has_button=self.button is not None,
            false_accept_rate=self.door.false_accept_rate,
            passphrase_false_accept_rate=self.door.passphrase_false_accept_rate,
            unlock_seconds=self.lock.unlock_seconds if self.lock else DEFAULT_UNLOCK_SECONDS,
        )

    @property
    def lock_name(self) -> str:
        """The lock's GPIO line, or "mqtt:" and the smart lock's topic."""
        if self.smart_lock:
            return f"mqtt:{self.smart_lock.topic}"
        assert self.lock is not None
        return self.lock.line

    @property
    def pins(self) -> dict[str, PinConfig]:
        """The configured GPIO pins, by section name."""
        sections = {"lock": self.lock, "button": self.button, "led": self.led, "pause": self.pause}
        return {section_name: pin for section_name, pin in sections.items() if pin}


def load_config(path: Path) -> DaemonConfig:
    """Read the file at `path`. Raises EdgeVerifyError, naming the file, the key and the fix."""
    try:
        return _parse_config(tomli.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        problem = f"{error.strerror}: give the path of a readable copy of door.example.toml"
    except UnicodeDecodeError:
        problem = "this is not UTF-8 text: save it as UTF-8"
    except ValueError as error:
        problem = f"{error}: {_SYNTAX_HINT}"
    except EdgeVerifyError as error:
        problem = str(error)
    raise EdgeVerifyError(f"{path}: {problem}.")


def _parse_config(document: dict[str, Any]) -> DaemonConfig:
    fields = {field.name: field for field in msgspec.structs.fields(DaemonConfig)}
    for name, table in document.items():
        if not isinstance(table, dict):
            raise EdgeVerifyError(f"{name!r} is not a [section]: put each key under one of {', '.join(fields)}")
        if name not in fields:
            raise EdgeVerifyError(f"{name!r} is not a known section: {_suggest_correction(name, list(fields))}")
    if "smart_lock" not in document:
        document.setdefault("lock", {})
    elif "lock" in document:
        raise EdgeVerifyError("[smart_lock] replaces [lock]: remove one of them")
    sections = {
        name: _parse_section(name, (get_args(field.type) or [field.type])[0], document.get(name, {}))
        for name, field in fields.items()
        if field.required or name in document
    }
    config = DaemonConfig(**sections)
    _validate_pins(config.pins)
    _validate_mode(config)
    if config.mqtt:
        _validate_mqtt(config.mqtt)
    if config.smart_lock:
        _validate_smart_lock(config.smart_lock, config.mqtt)
    return config


Section = TypeVar("Section", bound=Struct)


def _parse_section(section_name: str, section_type: type[Section], table: dict[str, Any]) -> Section:
    known_keys = list(section_type.__struct_fields__)
    for key in table:
        if key not in known_keys:
            raise EdgeVerifyError(
                f"[{section_name}] {key!r} is not a known key: {_suggest_correction(key, known_keys)}"
            )
    values = {}
    for field in msgspec.structs.fields(section_type):
        if field.name in table:
            value = table[field.name]
            try:
                values[field.name] = msgspec.convert(value, field.type)
            except msgspec.ValidationError:
                is_quoted = isinstance(value, str) and _is_convertible(value, field.type)
                problem = "must not be in quotes" if is_quoted else "has a bad value"
                raise _create_key_error(section_name, section_type, field.name, problem) from None
        elif field.required:
            raise _create_key_error(section_name, section_type, field.name, "is missing")
    return section_type(**values)


def _is_convertible(text: str, value_type: Any) -> bool:
    try:
        msgspec.convert(text, value_type, strict=False)
    except msgspec.ValidationError:
        return False
    return True


def _validate_pins(pins: dict[str, PinConfig]) -> None:
    section_by_line: dict[str, str] = {}
    for section_name, pin in pins.items():
        if pin.line == DRY_RUN:
            continue
        if pin.active_low is None:
            raise _create_key_error(section_name, PinConfig, "active_low", "is missing")
        if (first_section_name := section_by_line.setdefault(pin.line, section_name)) != section_name:
            raise EdgeVerifyError(f"[{section_name}] line is also that of [{first_section_name}]: use distinct lines")


def _validate_mode(config: DaemonConfig) -> None:
    mode_config = MODE_CONFIGS[config.door.mode]
    if not mode_config.is_text_dependent and not config.button:
        raise EdgeVerifyError(
            f'[door] mode = "{config.door.mode}" would unlock on any enrolled speech, '
            "and allow background speech unlimited attempts: add a [button]"
        )
    if mode_config.requires_prompt and not config.loudspeaker:
        raise EdgeVerifyError(
            '[loudspeaker] is missing, and a challenge needs one: add it, or set [door] mode = "phrase", '
            "which accepts a recording of the passphrase"
        )


def _validate_mqtt(mqtt: MqttConfig) -> None:
    if mqtt.password is not None and mqtt.username is None:
        raise _create_key_error("mqtt", MqttConfig, "username", "is missing, but password is set")
    if mqtt.ca_file is not None and not mqtt.tls:
        raise EdgeVerifyError("[mqtt] ca_file has no effect without TLS: set tls = true")


def _validate_smart_lock(smart_lock: SmartLockConfig, mqtt: MqttConfig | None) -> None:
    if mqtt is None:
        raise EdgeVerifyError("[smart_lock] needs a broker: add [mqtt]")
    own_topics = [*map(mqtt.format_topic, get_args(TopicSuffix)), f"{mqtt.discovery_prefix}/status"]
    if smart_lock.topic in own_topics:
        raise EdgeVerifyError("[smart_lock] topic is one that the daemon uses for another purpose: choose another")


def _create_key_error(section_name: str, section_type: type[Struct], key: str, problem: str) -> EdgeVerifyError:
    # The message omits the value, which may be a password.
    annotation = next(field.type for field in msgspec.structs.fields(section_type) if field.name == key)
    return EdgeVerifyError(f"[{section_name}] {key} {problem}: set it to {get_args(annotation)[1].description}")


def _suggest_correction(name: str, known_names: list[str]) -> str:
    close_matches = difflib.get_close_matches(name.lower(), known_names, n=1)
    return f"write {close_matches[0]}" if close_matches else f"remove it, or use one of {', '.join(known_names)}"
