"""A mock of udev's links from ports to sound cards."""

from edgeverify.audio import sound_cards

FIRST_PORT = "platform-xhci-hcd.0-usb-0:1:1.0"
SECOND_PORT = "platform-xhci-hcd.0-usb-0:2:1.0"


def mock_card_ports(directory, monkeypatch, card_numbers_by_port):
    """Create both of udev's names for each port in `directory`, and make the product read them."""
    port_directory = directory / "by-path"
    port_directory.mkdir()
    for port, card_number in card_numbers_by_port.items():
        for name in port, port.replace("-usb-", "-usbv2-"):
            (port_directory / name).symlink_to(f"../controlC{card_number}")
    monkeypatch.setattr(sound_cards, "PORT_DIRECTORY", port_directory)
