"""The format of an exported voiceprint: a header, then a MessagePack body.

As in a profile, the takes are the stored data, and the arrays are a cache that is valid for one model and one layout.
A change of the arrays therefore needs no new `FORMAT`. Any other change does, with a reader for the old one.
"""

import hashlib
import struct
from collections.abc import Sequence
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from edgeverify.audio.files import decode_flac, encode_flac
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.schema.modes import Mode
from edgeverify.schema.profiles import validate_profile_size
from edgeverify.schema.takes import Take

FORMAT = 1
MAX_BYTES = 64 * 2**20

_MAGIC = b"edgeverify voiceprint\n"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sI32s")  # the magic, the format, and the SHA-256 of the body

_Count = Annotated[int, Meta(ge=0, lt=2**31)]


class ExportedArray(Struct, frozen=True, forbid_unknown_fields=True):
    """A numpy array, in C order."""

    dtype: str
    shape: Annotated[tuple[_Count, ...], Meta(max_length=8)]
    data: bytes

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> Self:
        return cls(array.dtype.str, array.shape, array.tobytes())

    def to_array(self) -> NDArray[Any]:
        """Return a writable copy. Raises ValueError if the fields are inconsistent."""
        if self.dtype not in ("<f4", "<f8", "<i8"):
            raise ValueError("an array has an unsupported type")
        return np.frombuffer(self.data, self.dtype).reshape(self.shape).copy()


class ExportedTake(Struct, frozen=True, forbid_unknown_fields=True):
    """A take, encoded as in the profile store."""

    flac: bytes
    sample_count: _Count
    mode: Mode
    digit: Annotated[int, Meta(ge=0, le=9)] | None


class ExportedVoiceprint(Struct, frozen=True, forbid_unknown_fields=True):
    """The body. `model_hash`, `layout` and `release_hash` identify what computed `arrays`."""

    name: str
    model_hash: str
    layout: int
    release_hash: str
    arrays: dict[str, ExportedArray]
    takes: list[ExportedTake]  # empty if the user omitted them

    def to_bytes(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return _HEADER.pack(_MAGIC, FORMAT, hashlib.sha256(body).digest()) + body

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Invert `to_bytes`. Raises ValueError if `data` is corrupt, and EdgeVerifyError if it has another format."""
        if len(data) < _HEADER.size or not data.startswith(_MAGIC):
            raise EdgeVerifyError("data is not a voiceprint: pass the result of export_voiceprint.")
        _, data_format, checksum = _HEADER.unpack_from(data)
        if data_format != FORMAT:
            raise EdgeVerifyError(f"data is a voiceprint in format {data_format}, not {FORMAT}: upgrade edgeverify.")
        body = memoryview(data)[_HEADER.size :]
        if hashlib.sha256(body).digest() != checksum:
            raise ValueError("its checksum does not match")
        return msgspec.msgpack.decode(body, type=cls)


def encode_takes(takes: Sequence[Take]) -> list[ExportedTake]:
    """Encode the non-empty `takes`. Raises ProfileTooLargeError above the limits of a profile."""
    validate_profile_size([len(take.samples) for take in takes])
    return [
        ExportedTake(encode_flac(take.samples), len(take.samples), take.mode, take.digit)
        for take in takes
        if len(take.samples)
    ]


def decode_takes(takes: Sequence[ExportedTake]) -> tuple[Take, ...]:
    """Invert `encode_takes`. Raises ValueError if a take is corrupt."""
    validate_profile_size([take.sample_count for take in takes])
    return tuple(Take(decode_flac(take.flac, take.sample_count), take.mode, take.digit) for take in takes)
