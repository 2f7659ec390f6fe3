"""A GPIO line and its polarity. Separate from the daemon's configuration, which `relock` must not depend on."""

from typing import Annotated

from msgspec import Meta, Struct

DRY_RUN = "dry-run"


class PinConfig(Struct, frozen=True, kw_only=True):
    """Each field's description is the fix that a configuration error about it gives."""

    line: Annotated[
        str, Meta(min_length=1, description=f'a name that gpioinfo lists, such as "GPIO17", or "{DRY_RUN}"')
    ]
    active_low: Annotated[
        bool | None, Meta(description="true if the pin is low while the relay, button, LED or pause is on, else false")
    ] = None
