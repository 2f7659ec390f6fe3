"""MFCCs and fbank powers, compared with kaldi-native-fbank."""

import kaldi_native_fbank as knf
import numpy as np
import pytest

from edgeverify import load_model
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.features.mfcc import MfccExtractor
from edgeverify.model.config import FBANK_BAND_COUNT, FrontendConfig
from tests.support.speech import read_demo_clip

KALDI_SAMPLE_SCALE = 32768  # Kaldi expects 16-bit sample values, which adds a constant to every log power
KALDI_LOG_OFFSET = np.log(KALDI_SAMPLE_SCALE**2)


@pytest.fixture(params=["speech", "noise with DC offset"])
def samples(request):
    if request.param == "speech":
        return read_demo_clip("ada-free")
    return np.random.default_rng(0).normal(0.2, 0.1, SAMPLE_RATE).astype(np.float32)


def compute_kaldi_features(extractor_class, options, samples, band_count, low_hz, high_hz, pre_emphasis):
    options.frame_opts.dither = 0
    options.frame_opts.preemph_coeff = pre_emphasis
    options.use_energy = False
    options.mel_opts.num_bins = band_count
    options.mel_opts.low_freq = low_hz
    options.mel_opts.high_freq = high_hz
    extractor = extractor_class(options)
    extractor.accept_waveform(SAMPLE_RATE, (KALDI_SAMPLE_SCALE * samples).tolist())
    extractor.input_finished()
    return np.array([extractor.get_frame(index) for index in range(extractor.num_frames_ready)])


@pytest.mark.parametrize("model_name", ["default", "classic"])
def test_cepstra_match_kaldi(samples, model_name):
    config = load_model(model_name).config.frontend
    options = knf.MfccOptions()
    options.num_ceps = config.cepstrum_count
    options.cepstral_lifter = 0
    expected = compute_kaldi_features(
        knf.OnlineMfcc, options, samples, config.mel_band_count, config.low_hz, config.high_hz, config.pre_emphasis
    )
    expected[:, 0] -= np.sqrt(config.mel_band_count) * KALDI_LOG_OFFSET
    _, cepstra = MfccExtractor(config).compute_features(samples)
    np.testing.assert_allclose(cepstra[:, : config.cepstrum_count], expected, atol=2e-3)


def test_fbank_powers_match_kaldi(samples):
    config = FrontendConfig()
    expected = compute_kaldi_features(
        knf.OnlineFbank, knf.FbankOptions(), samples, FBANK_BAND_COUNT, 50, 7600, config.pre_emphasis
    )
    fbank, _ = MfccExtractor(config).compute_features(samples)
    np.testing.assert_allclose(np.log(fbank), expected - KALDI_LOG_OFFSET, atol=5e-3)
