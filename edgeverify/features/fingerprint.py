"""The fine spectral structure of an utterance, which a recording preserves and a speaker cannot repeat.

The log spectrogram is high-pass filtered along frequency and along time. That removes the channel, the spectral
envelope and steady tones, and leaves the detail of each harmonic's movement. A fingerprint is the sign of the result.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeverify.common.arrays import Bools, Doubles, Floats, Ints
from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE
from edgeverify.kernels.jit import kernel
from edgeverify.model.fingerprints import FRAME_BYTES, FRAMES_PER_SECOND, Fingerprint

FRAME_HOPS = SAMPLE_RATE // (HOP_SAMPLES * FRAMES_PER_SECOND)

# A change to the window, the bins or the filters of `is_positive` invalidates stored fingerprints.
_WINDOW = np.hanning(1408).astype(np.float32)  # 88 ms
_FFT_SIZE = 2048
STORED_BINS = 36 + 2 * np.arange(8 * FRAME_BYTES)  # 281 to 3,266 Hz
_BIN_COUNT = 456  # covers the stored bins at any searched speed
_ENVELOPE_BINS = 31
_MEAN_HOPS = 9

# The weights keep only detail that is narrower than a harmonic, since a speaker can repeat the pitch closely.
_WEIGHT_ENVELOPE_BINS = 9
_WEIGHT_MEAN_FRACTION = 0.8

_FFT_BLOCK_HOPS = 32  # bounds the size of temporary arrays
_NOISE_QUANTILE = 0.2
_NOISE_QUANTILE_TO_MEAN = 4  # for exponentially distributed power
_MIN_NOISE_RATIO = 1e-7  # of the peak power
_MIN_CELL_SNR = 4  # a power ratio; a cell below it is noise, which two live utterances may share
_ONSET_LAG_HOPS = 6
_ONSET_REFERENCE_HOPS = 7


class FineSpectrogram(NamedTuple):
    """Arrays of shape (hops, bins). Hop n is centered on sample `n * HOP_SAMPLES`."""

    is_positive: Bools  # the sign of each cell
    salience: Floats  # how likely the sign is to survive noise and reverberation; 0 where noise dominates
    weights: Floats  # the evidence for a copy if the stored sign is positive; 0 where noise dominates


def compute_fine_spectrogram(samples: Floats) -> FineSpectrogram:
    """Analyze 16 kHz mono `samples`. The noise floor is estimated from the same samples."""
    power = _compute_power(samples)
    noise = np.quantile(power[::3], _NOISE_QUANTILE, axis=0, method="lower", keepdims=True)
    noise = _NOISE_QUANTILE_TO_MEAN * compute_moving_average(noise, 5, axis=1)
    noise = np.maximum(noise, _MIN_NOISE_RATIO * power.max() + np.finfo(np.float32).tiny)
    reliability = _compute_reliability(power / noise)

    # Arrays are updated in place, which keeps the peak memory of a decision low.
    detail = np.log(np.add(power, noise, out=power), out=power)
    weights = compute_moving_average(detail, _WEIGHT_ENVELOPE_BINS, axis=1)
    np.subtract(detail, weights, out=weights)
    means = compute_moving_average(weights, _MEAN_HOPS, axis=0)
    weights -= np.multiply(means, _WEIGHT_MEAN_FRACTION, out=means)
    del means
    weights *= reliability
    detail -= compute_moving_average(detail, _ENVELOPE_BINS, axis=1)
    detail -= compute_moving_average(detail, _MEAN_HOPS, axis=0)
    is_positive = detail > 0
    detail *= reliability
    return FineSpectrogram(is_positive, np.abs(detail, out=detail), weights)


def compute_scaled_bins(speed: float | Doubles) -> Ints:
    """Return the bin to which playback at `speed` moves each stored bin, with shape (*speed.shape, stored bins)."""
    return np.asarray(np.rint(np.multiply.outer(speed, STORED_BINS)), np.intp)


def pack_cells(cells: Bools, speed: float | Doubles = 1.0) -> Fingerprint:
    """Pack the stored bins of `cells`, as they were before the audio was played `speed` times as fast.

    `cells` has shape (hops, bins), and the result has shape (*speed.shape, FRAME_BYTES, hops).
    """
    bins = compute_scaled_bins(speed)
    rows = np.ascontiguousarray(cells.T, np.uint8)
    packed = np.zeros((*np.shape(speed), FRAME_BYTES, len(cells)), np.uint8)
    for bit in range(8):  # np.packbits is several times slower along this axis
        packed += packed
        packed += rows[bins[..., bit::8]]
    return packed


def compute_moving_average(values: Floats, width: int, axis: int = 0) -> Floats:
    """Return the centered mean over `width` elements along `axis` of 1-D or 2-D `values`. Edge values are repeated."""
    matrix = np.ascontiguousarray(values, np.float32).reshape(len(values), -1)
    means = np.empty_like(matrix)
    if axis == 0:
        _average_columns(matrix, width, np.empty(matrix.shape[1]), means)
    else:
        _average_rows(matrix, width, np.empty(matrix.shape[1] + width), means)
    return means.reshape(values.shape)


# Running sums are float64, since float32 would lose weak cells to rounding.
@kernel
def _average_columns(values: Floats, width: int, sums: Doubles, means: Floats) -> None:
    last_row = len(values) - 1
    scale = 1 / width
    for column in range(len(sums)):
        sums[column] = width * np.float64(values[0, column])
    for row in range(-width, len(values)):
        added = values[min(max(row + (width - 1) // 2, 0), last_row)]
        removed = values[max(row - width // 2 - 1, 0)]
        row_means = means[max(row, 0)]
        for column in range(len(sums)):
            sums[column] += np.float64(added[column]) - removed[column]
            row_means[column] = sums[column] * scale


@kernel
def _average_rows(values: Floats, width: int, cumulative_sums: Doubles, means: Floats) -> None:
    last_column = values.shape[1] - 1
    scale = 1 / width
    window_ends = cumulative_sums[width:]
    for row in range(len(values)):
        total = 0.0
        for index in range(len(cumulative_sums)):
            cumulative_sums[index] = total
            total += values[row, np.uint32(min(max(index - width // 2, 0), last_column))]
        for column in range(values.shape[1]):
            means[row, column] = (window_ends[column] - cumulative_sums[column]) * scale


def _compute_reliability(snr: Floats) -> Floats:
    """Return from 0 to 1 how little noise and reverberation affect each cell. Overwrites the power ratios `snr`."""
    is_above_noise = compute_moving_average(compute_moving_average(snr, 9, axis=1), 3, axis=0) > _MIN_CELL_SNR
    # The direct sound dominates where the power rises. Elsewhere, reverberation does.
    snr[:] = compute_moving_average(snr, _ENVELOPE_BINS, axis=1)
    past_hops = np.maximum(np.arange(len(snr)) - _ONSET_LAG_HOPS, 0)
    snr /= compute_moving_average(snr, _ONSET_REFERENCE_HOPS, axis=0)[past_hops] + snr + 1
    snr *= snr
    snr *= is_above_noise
    return snr


def _compute_power(samples: Floats) -> Floats:
    windows = sliding_window_view(np.pad(samples, len(_WINDOW) // 2), len(_WINDOW))[::HOP_SAMPLES]
    power = np.empty((len(windows), _BIN_COUNT), np.float32)
    for start in range(0, len(windows), _FFT_BLOCK_HOPS):
        block = slice(start, start + _FFT_BLOCK_HOPS)
        power[block] = np.abs(np.fft.rfft(windows[block] * _WINDOW, _FFT_SIZE, norm="forward")[:, :_BIN_COUNT]) ** 2
    return power
