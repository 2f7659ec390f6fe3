"""MFCCs for the GMM and the 64-band mel filter bank (fbank) for the networks, from one power spectrum per hop."""

import numpy as np

from edgeverify.common.arrays import Doubles, Floats
from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES
from edgeverify.features.spectrum import BATCH_FRAMES, BIN_COUNT, FFT_SIZE, compute_power_spectra
from edgeverify.kernels import simd
from edgeverify.kernels.elementary import log
from edgeverify.kernels.jit import inline_kernel, kernel
from edgeverify.kernels.matmul import BLOCK_ROWS, allocate_aligned, get_padded_width, matmul, pack_panels
from edgeverify.kernels.simd import Vector
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.config import FBANK_BAND_COUNT, MAX_MEL_BAND_COUNT, FrontendConfig

CEPSTRUM_WIDTH = get_padded_width(MAX_MEL_BAND_COUNT)
POWER_FLOOR = np.float32(np.finfo(np.float32).eps / 32768**2)  # Kaldi's floor, rescaled for samples from -1 to 1
_FBANK_LOW_HZ = 50.0
_FBANK_HIGH_HZ = 7600.0


def _convert_hz_to_mel(hz: float | Doubles) -> Doubles:
    """Omits the mel scale's constant factor, which cancels in the filters."""
    return np.asarray(np.log1p(hz / 700))


def build_mel_filters(band_count: int, low_hz: float, high_hz: float) -> Doubles:
    """Return (BIN_COUNT, band_count) triangular filters, evenly spaced in mel from `low_hz` to `high_hz`."""
    bin_mels = _convert_hz_to_mel(np.asarray(np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE), np.float64))
    edges, spacing = np.linspace(_convert_hz_to_mel(low_hz), _convert_hz_to_mel(high_hz), band_count + 2, retstep=True)
    return np.asarray(np.maximum(0, 1 - np.abs(bin_mels[:, None] - edges[1:-1]) / spacing))


def build_fbank_filters() -> Doubles:
    """Return the (BIN_COUNT, FBANK_BAND_COUNT) mel filters of the networks' input."""
    return build_mel_filters(FBANK_BAND_COUNT, _FBANK_LOW_HZ, _FBANK_HIGH_HZ)


def _build_dct_matrix(band_count: int, cepstrum_count: int) -> Doubles:
    matrix: Doubles = np.cos(np.pi / band_count * np.outer(np.arange(band_count) + 0.5, np.arange(cepstrum_count)))
    matrix *= np.sqrt(2 / band_count)
    matrix[:, 0] /= np.sqrt(2)
    return matrix


def count_hops(sample_count: int) -> int:
    """Return the number of complete analysis windows in `sample_count` samples."""
    return max(0, (sample_count - WINDOW_SAMPLES) // HOP_SAMPLES + 1)


class MfccExtractor(KernelStruct):
    """Computes fbank powers and cepstra for 25 ms windows at a 10 ms hop."""

    def __init__(self, config: FrontendConfig) -> None:
        mel_filters = build_mel_filters(config.mel_band_count, config.low_hz, config.high_hz)
        filters = np.hstack([build_fbank_filters(), mel_filters]).T
        # The filters are stored in compressed sparse row form.
        self.filter_bins = np.nonzero(filters)[1].copy()
        self.filter_weights = filters[filters > 0].astype(np.float32)
        self.filter_offsets = np.cumsum([0, *np.count_nonzero(filters, axis=1)])
        self.pre_emphasis = np.float32(config.pre_emphasis)
        self.dct_panels = pack_panels(_build_dct_matrix(config.mel_band_count, config.cepstrum_count))
        self.fft_buffer = allocate_aligned((FFT_SIZE, BATCH_FRAMES))
        self.power_spectra = allocate_aligned((BIN_COUNT, BATCH_FRAMES))
        self.cepstra = allocate_aligned((BATCH_FRAMES, CEPSTRUM_WIDTH))
        self.mel_energies = allocate_aligned((BATCH_FRAMES * CEPSTRUM_WIDTH,))  # padded so that the log vectorizes

    def compute_features(self, samples: Floats) -> tuple[Floats, Floats]:
        """Return the fbank powers (hops, FBANK_BAND_COUNT) and cepstra (hops, CEPSTRUM_WIDTH) of a complete clip.

        Columns from the configured `cepstrum_count` on are zero.
        """
        hop_count = count_hops(len(samples))
        fbank = np.empty((hop_count, FBANK_BAND_COUNT), np.float32)
        cepstra = np.empty((hop_count, CEPSTRUM_WIDTH), np.float32)
        compute_mfcc(self, np.ascontiguousarray(samples, np.float32), fbank, cepstra)
        return fbank, cepstra


@inline_kernel
def _compute_band_power(extractor: MfccExtractor, band: int) -> Vector:
    power = simd.create_zeros(np.float32, BATCH_FRAMES)
    for i in range(extractor.filter_offsets[band], extractor.filter_offsets[band + 1]):
        offset = BATCH_FRAMES * simd.load_scalar(extractor.filter_bins, i)
        bin_power = simd.load_vector(extractor.power_spectra, offset, BATCH_FRAMES)
        power += bin_power * simd.load_scalar(extractor.filter_weights, i)
    return power


@kernel
def compute_mfcc(extractor: MfccExtractor, samples: Floats, fbank: Floats, cepstra: Floats) -> None:
    """Fill `fbank` (hops, FBANK_BAND_COUNT), and as many rows of `cepstra` (>= hops, CEPSTRUM_WIDTH)."""
    mel_energies = extractor.mel_energies
    mel_band_count = extractor.dct_panels.shape[1]
    for hop in range(0, len(fbank), BATCH_FRAMES):
        hop_count = min(BATCH_FRAMES, len(fbank) - hop)
        compute_power_spectra(
            samples[hop * HOP_SAMPLES :],
            hop_count,
            extractor.pre_emphasis,
            extractor.fft_buffer,
            extractor.power_spectra,
        )
        for band in range(FBANK_BAND_COUNT):
            power = _compute_band_power(extractor, band)
            simd.scatter_vector(fbank, hop * FBANK_BAND_COUNT + band, FBANK_BAND_COUNT, hop_count, power)
        for band in range(mel_band_count):
            power = _compute_band_power(extractor, FBANK_BAND_COUNT + band)
            simd.scatter_vector(mel_energies, band, mel_band_count, BATCH_FRAMES, power)
        for i in range(hop_count * CEPSTRUM_WIDTH):
            mel_energies[i] = log(max(mel_energies[i], POWER_FLOOR))
        for row in range(0, hop_count, BLOCK_ROWS):
            matmul(mel_energies[row * mel_band_count :], extractor.dct_panels, extractor.cepstra[row:])
        simd.copy_elements(cepstra, hop * CEPSTRUM_WIDTH, extractor.cepstra, 0, hop_count * CEPSTRUM_WIDTH)
