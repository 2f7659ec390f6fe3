"""The discovery payload that describes the door to Home Assistant."""

from typing import get_args

from edgeverify.daemon.config import MqttConfig
from edgeverify.door.messages import DoorEventType


def build_discovery_payload(config: MqttConfig, has_strike: bool) -> dict[str, object]:
    """Return the device's configuration. `has_strike` is false for a smart lock, which reports its own state."""
    state_topic = config.format_topic("state")
    availability = {"topic": config.format_topic("availability")}

    def build_component(key: str, platform: str, **options: object) -> dict[str, object]:
        identity = {"platform": platform, "name": key.capitalize(), "unique_id": f"{config.device_id}-{key}"}
        return {key: {**identity, "state_topic": state_topic, "availability": [availability], **options}}

    def build_sensor(key: str, field: str, **options: object) -> dict[str, object]:
        return build_component(key, "binary_sensor", value_template=_format_template(field, "ON", "OFF"), **options)

    # A fatal fault stops the daemon, and must stay visible while it is offline.
    fault_availability = {"topic": state_topic, "value_template": _format_template("faults", "online", "offline")}
    components = {
        **build_component(
            "event", "event", state_topic=config.format_topic("event"), event_types=get_args(DoorEventType)
        ),
        **build_sensor("lockout", "locked_out", device_class="problem"),
        **build_sensor("paused", "paused"),
        **build_sensor(
            "fault",
            "faults",
            device_class="problem",
            availability=[availability, fault_availability],
            availability_mode="any",
        ),
    }
    if has_strike:
        components |= build_sensor("strike", "unlocked", device_class="lock")
    if config.pause_switch:
        components |= build_component(
            "pause",
            "switch",
            command_topic=config.format_topic("pause"),
            value_template=_format_template("paused", "ON", "OFF"),
        )
    return {
        "device": {"identifiers": [config.device_id], "name": f"Voice lock ({config.name})"},
        "origin": {"name": "edgeverify"},
        "components": components,
    }


def _format_template(field: str, true_value: str, false_value: str) -> str:
    return f"{{{{ '{true_value}' if value_json.{field} else '{false_value}' }}}}"
