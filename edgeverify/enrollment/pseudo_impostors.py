"""Pseudo-impostors: other voices on the enrollment's channel, synthesized from the enrollment audio.

Any distortion that enrollment and test audio share raises impostor scores. It raises the test audio's score against
the pseudo-impostors as much, so the difference of the two scores does not depend on the channel.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from edgeverify.common.arrays import Floats
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.enrollment.spectra import Spectra, compute_spectra, invert_spectra
from edgeverify.enrollment.take_analysis import TakeFeatures
from edgeverify.schema.modes import ModeConfig

# Each factor scales the pitch and the formants of one pseudo-impostor. Factors nearer to 1 retain the target's voice.
FREQUENCY_FACTORS = (0.75, 0.85, 1.18, 1.33)

_MAX_FREE_EXCERPT_COUNT = 4  # for each pseudo-impostor
_FULL_WEIGHT_COSINE = 0.2  # undistorted channels give about 0.1, and a telephone band 0.35
_FULL_WEIGHT_LLR = 0.3  # undistorted channels give -0.05 to 0.1
_MIN_WEIGHT = 0.5
_WINDOW = np.hanning(512).astype(np.float32)
_FFT_SIZE = 4096
_SMOOTHING_BIN_COUNT = 5
_NOISE_FRAME_QUANTILE = 0.15
_MIN_EQUALIZER_GAIN = 1e-3
_MAX_EQUALIZER_GAIN = 10


def synthesize_pseudo_impostors(groups: Sequence[Sequence[TakeFeatures]], config: ModeConfig) -> list[list[Floats]]:
    """Return the 16 kHz clips of each pseudo-impostor, in the order of `FREQUENCY_FACTORS`.

    `groups` holds the takes of each enrolled text. In a text-dependent mode, a pseudo-impostor has one clip per group.
    """
    clips_by_impostor = []
    for index, factor in enumerate(FREQUENCY_FACTORS):
        if config.is_text_dependent:
            # The stride covers takes from every enrollment session.
            sources = [takes[index * len(takes) // len(FREQUENCY_FACTORS)].samples for takes in groups]
        else:
            excerpts = [excerpt for take in groups[0] for excerpt in take.split_speech_excerpts()]
            total_count = _MAX_FREE_EXCERPT_COUNT * len(FREQUENCY_FACTORS)
            positions = np.arange(index, total_count, len(FREQUENCY_FACTORS)) * len(excerpts) // total_count
            sources = [excerpts[position] for position in np.unique(positions)]
        clips_by_impostor.append([shift_voice(samples, factor) for samples in sources])
    return clips_by_impostor


def estimate_channel_weight(embeddings_by_factor: Mapping[float, Floats], mean_llr: float) -> float:
    """Return how strongly to normalize free speech, from 0.5 to 1. It is 1 if too few pseudo-impostors have speech.

    The pseudo-impostors retain some of the target's voice, so subtracting their score costs accuracy on a neutral
    channel. Lowered and raised voices have little in common but the channel, so their cosine measures its effect, as
    does their LLR against the target. Either can miss a distortion, so the larger one counts. A model without
    speaker networks has only the LLR.

    Args:
        embeddings_by_factor: Each pseudo-impostor's embeddings, of shape (speaker networks, dimension).
        mean_llr: The pseudo-impostors' mean frame LLR for the target's means with the UBM's mixture weights, in nats.
    """
    lowered = [embeddings for factor, embeddings in embeddings_by_factor.items() if factor < 1]
    raised = [embeddings for factor, embeddings in embeddings_by_factor.items() if factor > 1]
    if not (lowered and raised):
        return 1.0
    cosines = (np.mean(lowered, axis=0) * np.mean(raised, axis=0)).sum(axis=-1)
    cosine = cosines.mean() if cosines.size else 0.0
    return float(np.clip(max(cosine / _FULL_WEIGHT_COSINE, mean_llr / _FULL_WEIGHT_LLR), _MIN_WEIGHT, 1))


def shift_voice(samples: Floats, frequency_factor: float) -> Floats:
    """Scale the frequencies of the 16 kHz `samples`, then restore their long-term spectrum and their noise floor."""
    shifted = soxr.resample(samples, SAMPLE_RATE * frequency_factor, SAMPLE_RATE)
    mean_power, noise_power = _compute_power_spectra(samples)
    shifted_mean_power, shifted_noise_power = _compute_power_spectra(shifted)
    gains = np.clip(np.sqrt(mean_power / shifted_mean_power), _MIN_EQUALIZER_GAIN, _MAX_EQUALIZER_GAIN)
    missing_noise_power = np.maximum(noise_power - shifted_noise_power * gains**2, 0)
    noise = np.random.default_rng(0).standard_normal(len(shifted), np.float32)
    spectra = _filter_blocks(shifted, gains) + _filter_blocks(noise, np.sqrt(missing_noise_power))
    return invert_spectra(spectra)[:, len(_WINDOW) :].ravel()[: len(shifted)]


def _compute_power_spectra(samples: Floats) -> tuple[Floats, Floats]:
    """Return the smoothed mean power spectrum, and that of the lowest-power frames. Unit white noise has power 1."""
    frames = np.pad(samples - samples.mean(), (0, -len(samples) % len(_WINDOW)), "wrap").reshape(-1, len(_WINDOW))
    powers = np.abs(compute_spectra(frames * _WINDOW)) ** 2 / np.mean(_WINDOW**2)
    frame_powers = powers.sum(axis=1)
    noise_power = powers[frame_powers <= np.quantile(frame_powers, _NOISE_FRAME_QUANTILE)].mean(axis=0)
    mean_power = np.pad(powers.mean(axis=0), _SMOOTHING_BIN_COUNT // 2, "edge")
    mean_power = np.convolve(mean_power, np.full(_SMOOTHING_BIN_COUNT, 1 / _SMOOTHING_BIN_COUNT, np.float32), "valid")
    return mean_power + np.finfo(np.float32).tiny, noise_power


def _filter_blocks(samples: Floats, gains: Floats) -> Spectra:
    """Apply the zero-phase FIR filter whose magnitude response is `gains`, sampled at the analysis bins.

    Returns the spectra of overlap-save blocks: after the inverse FFT, each starts with `len(_WINDOW)` invalid samples.
    """
    taps = np.fft.fftshift(np.fft.irfft(gains)) * _WINDOW
    stride = _FFT_SIZE - len(taps)
    padded = np.pad(samples, (len(taps) // 2, len(taps) // 2 + -len(samples) % stride))
    blocks = sliding_window_view(padded, _FFT_SIZE)[::stride]
    return compute_spectra(blocks) * np.fft.rfft(taps, _FFT_SIZE).astype(np.complex64)
