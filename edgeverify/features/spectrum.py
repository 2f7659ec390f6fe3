"""Power spectra with Kaldi's conventions: DC removal, pre-emphasis, Povey window and a 512-point FFT.

The real FFT is a 256-point radix-4 complex FFT, followed by a pass that separates the spectra of the even and odd
samples. Every value is a SIMD vector with one element for each of BATCH_FRAMES frames.
"""

import numpy as np

from edgeverify.common.arrays import Floats
from edgeverify.common.constants import HOP_SAMPLES, WINDOW_SAMPLES
from edgeverify.kernels import simd
from edgeverify.kernels.jit import inline_kernel
from edgeverify.kernels.simd import Vector

FFT_SIZE = 512
BIN_COUNT = FFT_SIZE // 2 + 1
BATCH_FRAMES = simd.REGISTER_WIDTH

_COMPLEX_SIZE = FFT_SIZE // 2
_SUM_WIDTH = 16  # divides WINDOW_SAMPLES
_WINDOW = (np.hanning(WINDOW_SAMPLES) ** 0.85 / 2).astype(np.float32)  # halved: `_compute_bin_powers` omits a 1/2
_TWIDDLES = np.exp(-2j * np.pi * np.arange(FFT_SIZE) / FFT_SIZE).astype(np.complex64).view(np.float32)
_DIGIT_REVERSED_INDICES = np.arange(_COMPLEX_SIZE).reshape(4, 4, 4, 4).T.flatten()  # the FFT's output order, base 4

_Complex = tuple[Vector, Vector]  # real and imaginary parts


@inline_kernel
def _load_complex(buffer: Floats, index: int) -> _Complex:
    real = simd.load_vector(buffer, 2 * index * BATCH_FRAMES, BATCH_FRAMES)
    imaginary = simd.load_vector(buffer, (2 * index + 1) * BATCH_FRAMES, BATCH_FRAMES)
    return real, imaginary


@inline_kernel
def _store_complex(buffer: Floats, index: int, value: _Complex) -> None:
    simd.store_vector(buffer, 2 * index * BATCH_FRAMES, value[0])
    simd.store_vector(buffer, (2 * index + 1) * BATCH_FRAMES, value[1])


@inline_kernel
def _apply_twiddle(real: Vector, imaginary: Vector, exponent: int) -> _Complex:
    """Multiply by exp(-2 pi i `exponent` / FFT_SIZE)."""
    cosine = simd.load_scalar(_TWIDDLES, 2 * exponent)
    sine = simd.load_scalar(_TWIDDLES, 2 * exponent + 1)
    return real * cosine - imaginary * sine, real * sine + imaginary * cosine


@inline_kernel
def _window_frames(samples: Floats, frame_count: int, pre_emphasis: np.float32, buffer: Floats) -> None:
    """Remove DC, apply pre-emphasis and the window, and zero-pad to FFT_SIZE."""
    simd.store_vector(buffer, 0, simd.create_zeros(np.float32, BATCH_FRAMES))
    for frame in range(frame_count):
        sums = simd.create_zeros(np.float32, _SUM_WIDTH)
        for i in range(0, WINDOW_SAMPLES, _SUM_WIDTH):
            sums += simd.load_vector(samples, frame * HOP_SAMPLES + i, _SUM_WIDTH)
        buffer[0, frame] = simd.sum_elements(sums)
    dc_scale = (np.float32(1) - pre_emphasis) / np.float32(WINDOW_SAMPLES)
    dc_offset = simd.load_vector(buffer, 0, BATCH_FRAMES) * dc_scale
    previous = simd.gather_vector(samples, 0, HOP_SAMPLES, frame_count, BATCH_FRAMES)
    for i in range(WINDOW_SAMPLES):
        sample = simd.gather_vector(samples, i, HOP_SAMPLES, frame_count, BATCH_FRAMES)
        simd.store_vector(buffer, i * BATCH_FRAMES, (sample - previous * pre_emphasis - dc_offset) * _WINDOW[i])
        previous = sample
    for i in range(WINDOW_SAMPLES, FFT_SIZE):
        simd.store_vector(buffer, i * BATCH_FRAMES, simd.create_zeros(np.float32, BATCH_FRAMES))


@inline_kernel
def _compute_complex_fft(buffer: Floats) -> None:
    """An in-place radix-4 decimation-in-frequency FFT."""
    for span in (64, 16, 4, 1):
        for offset in range(span):
            exponent = offset * (FFT_SIZE // 4 // span)
            for index in range(offset, _COMPLEX_SIZE, 4 * span):
                x0_re, x0_im = _load_complex(buffer, index)
                x1_re, x1_im = _load_complex(buffer, index + span)
                x2_re, x2_im = _load_complex(buffer, index + 2 * span)
                x3_re, x3_im = _load_complex(buffer, index + 3 * span)
                a_re = x0_re + x2_re
                a_im = x0_im + x2_im
                c_re = x0_re - x2_re
                c_im = x0_im - x2_im
                b_re = x1_re + x3_re
                b_im = x1_im + x3_im
                d_re = x1_re - x3_re
                d_im = x1_im - x3_im
                _store_complex(buffer, index, (a_re + b_re, a_im + b_im))
                _store_complex(buffer, index + span, _apply_twiddle(c_re + d_im, c_im - d_re, exponent))
                _store_complex(buffer, index + 2 * span, _apply_twiddle(a_re - b_re, a_im - b_im, 2 * exponent))
                _store_complex(buffer, index + 3 * span, _apply_twiddle(c_re - d_im, c_im + d_re, 3 * exponent))


@inline_kernel
def _compute_bin_powers(buffer: Floats, powers: Floats) -> None:
    """Convert the complex FFT in `buffer` to the real FFT's bins, and write their squared magnitudes to `powers`."""
    for k in range(_COMPLEX_SIZE // 2 + 1):
        a_re, a_im = _load_complex(buffer, _DIGIT_REVERSED_INDICES[k])
        b_re, b_im = _load_complex(buffer, _DIGIT_REVERSED_INDICES[-k % _COMPLEX_SIZE])
        even_re = a_re + b_re
        even_im = a_im - b_im
        odd_re, odd_im = _apply_twiddle(a_im + b_im, b_re - a_re, k)
        low_re = even_re + odd_re
        low_im = even_im + odd_im
        high_re = even_re - odd_re
        high_im = even_im - odd_im
        simd.store_vector(powers, k * BATCH_FRAMES, low_re * low_re + low_im * low_im)
        simd.store_vector(powers, (_COMPLEX_SIZE - k) * BATCH_FRAMES, high_re * high_re + high_im * high_im)


@inline_kernel
def compute_power_spectra(
    samples: Floats, frame_count: int, pre_emphasis: np.float32, buffer: Floats, powers: Floats
) -> None:
    """Fill the first `frame_count` columns of `powers` (BIN_COUNT, BATCH_FRAMES) from consecutive frames.

    `buffer` (FFT_SIZE, BATCH_FRAMES) is scratch space.
    """
    _window_frames(samples, frame_count, pre_emphasis, buffer)
    _compute_complex_fft(buffer)
    _compute_bin_powers(buffer, powers)
