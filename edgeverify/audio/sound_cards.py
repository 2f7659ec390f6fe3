"""Identifies ALSA cards by the port that they are plugged into. Card numbers and IDs follow the order of detection."""

from pathlib import Path

PORT_DIRECTORY = Path("/dev/snd/by-path")  # udev links each port's name to its card's controlC<number>


def list_card_ports() -> dict[int, str]:
    """Return the port of each connected card, such as "platform-xhci-hcd.0-usb-0:1:1.0", by card number."""
    # udev can add a second, longer name for a port. The shortest is kept, since older versions have it too.
    links = sorted(PORT_DIRECTORY.glob("*"), key=lambda link: len(link.name), reverse=True)
    return {int(link.readlink().name.removeprefix("controlC")): link.name for link in links}
