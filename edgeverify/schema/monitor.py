"""What `meter` receives from a running door."""

from msgspec import Struct

from edgeverify.schema.events import Event
from edgeverify.schema.history import HistoryEntry
from edgeverify.schema.modes import Mode
from edgeverify.schema.status import DoorState


class DoorSnapshot(Struct, frozen=True, tag=True):
    """The first event, which is sent again whenever it changes."""

    state: DoorState
    mode: Mode  # that the door verifies in this state, or will verify next
    prompt: str | None
    is_paused: bool


class DoorVerdict(Struct, frozen=True, tag=True):
    """The door opened or refused."""

    entry: HistoryEntry


# A `Decision` here is a reject that the door ignored, such as speech other than a passphrase.
DoorMonitorEvent = DoorSnapshot | DoorVerdict | Event
