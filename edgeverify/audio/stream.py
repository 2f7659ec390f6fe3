"""The type of an audio stream."""

from collections.abc import Iterable
from dataclasses import dataclass

from edgeverify.common.arrays import Floats


@dataclass(frozen=True)
class Discontinuity:
    """Marks dropped samples: the next block is not contiguous with the previous one."""


AudioStream = Iterable[Floats | Discontinuity]
