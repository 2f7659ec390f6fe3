"""Polynomial float32 log and exp, because a loop that calls libm does not vectorize."""

import numpy as np

from edgeverify.kernels.jit import kernel

f32 = np.float32
_LN2 = f32(np.log(2))
_SQRT_HALF_BITS = 0x3F3504F3  # sqrt(0.5) as a float32 bit pattern
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


@kernel
def log(x: np.float32) -> np.float32:
    """Return the natural logarithm of a positive, normal `x`, with a relative error below 2e-7."""
    bits = f32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS)
    mantissa = np.int32(bits - (exponent << _MANTISSA_BITS)).view(np.float32)
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    square = ratio * ratio
    series = f32(2) + square * (f32(2 / 3) + square * (f32(2 / 5) + square * f32(2 / 7)))
    return f32(f32(exponent) * _LN2 + ratio * series)


@kernel
def exp(x: np.float32) -> np.float32:
    """Return e**x for `x` < 88, with a relative error below 4e-6. `x` is clamped to a minimum of -80."""
    x = max(f32(x), f32(-80))
    exponent = np.floor(x / _LN2 + f32(0.5))
    remainder = x - exponent * _LN2
    high_order = f32(1 / 6) + remainder * (f32(1 / 24) + remainder * (f32(1 / 120) + remainder * f32(1 / 720)))
    series = f32(1) + remainder * (f32(1) + remainder * (f32(1 / 2) + remainder * high_order))
    return f32(series * np.int32((np.int32(exponent) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float32))
