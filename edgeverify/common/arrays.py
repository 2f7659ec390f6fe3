"""Array type aliases for annotations."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

    Floats = NDArray[np.float32]
    Doubles = NDArray[np.float64]
    Ints = NDArray[np.int64]
    Bools = NDArray[np.bool_]
    Samples = ArrayLike | bytes | bytearray | memoryview  # a caller's mono audio: see `SampleDecoder`
else:  # importing numpy would double the startup time of `list`, `status` and `relock`
    Floats = Doubles = Ints = Bools = Samples = Any
