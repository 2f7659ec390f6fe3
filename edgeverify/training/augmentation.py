"""Data augmentation: speed perturbation, reverberation, microphone response, noise and capture faults."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from edgeverify.audio.files import read_audio
from edgeverify.common.arrays import Doubles, Floats
from edgeverify.common.constants import HOP_SAMPLES
from edgeverify.evaluation.directories import find_audio_files
from edgeverify.features.mfcc import MfccExtractor
from edgeverify.features.network_input import (
    compute_relative_log_fbank,
    create_level_state,
    create_spectral_mean_state,
    subtract_spectral_mean,
)
from edgeverify.model.config import FBANK_BAND_COUNT, FrontendConfig
from edgeverify.training import synthetic
from edgeverify.training.capture_faults import apply_random_fault
from edgeverify.training.corpus import Corpus, Utterance
from edgeverify.training.pitch import find_nearby_fft_lengths, restore_formants

CLIP_SAMPLES = 32768
CLIP_HOPS = 200
# Speed perturbation by 0.8 to 1.2: a source of one of these fast FFT lengths is resampled to CLIP_SAMPLES.
SOURCE_LENGTHS = (26244, 29400, CLIP_SAMPLES, 36000, 39200)
_BIN_COUNT = CLIP_SAMPLES // 2 + 1
_NOISE_SAMPLES = 2 * CLIP_SAMPLES
_POOL_SIZE = 600  # precomputed impulse responses and noises
_CLIPS_PER_POOL_ENTRY = 20
_MICROPHONE_COUNT = 4000
_FAR_FIELD_PROBABILITY = 0.75
_EVENT_PROBABILITY = 0.35  # for a far-field clip
_FAULT_PROBABILITY = 0.15


@dataclass(frozen=True)
class AugmentationSources:
    """Optional directories of room impulse responses, background noise, and non-speech sound events."""

    rooms: Path | None = None
    noise: Path | None = None
    events: Path | None = None


class Augmenter:
    """Turns clean speech into training clips. `seed` fixes the precomputed pools of responses and noises.

    If only `clip_count` clips will be drawn, the pools are reduced in proportion.
    """

    def __init__(self, corpus: Corpus, sources: AugmentationSources, seed: int, clip_count: int | None = None) -> None:
        pool_size = _POOL_SIZE if clip_count is None else min(_POOL_SIZE, 1 + clip_count // _CLIPS_PER_POOL_ENTRY)
        rng = np.random.default_rng(seed)
        self._corpus = corpus
        self._mfcc_extractor = MfccExtractor(FrontendConfig())
        measured_responses = _read_directory(sources.rooms)
        impulse_responses = [
            _perturb_impulse_response(measured_responses[index % len(measured_responses)], rng)
            if measured_responses and index % 2
            else synthetic.generate_impulse_response(rng, CLIP_SAMPLES // 2)
            for index in rng.permutation(pool_size)
        ]
        self._room_responses = [
            np.fft.rfft(response, CLIP_SAMPLES).astype(np.complex64) for response in impulse_responses
        ]
        self._microphone_responses = [
            synthetic.generate_microphone_response(rng, _BIN_COUNT, rng.uniform(0, 4)).astype(np.float32)
            for _ in range(_MICROPHONE_COUNT)
        ]
        noises = _read_directory(sources.noise)
        events = _read_directory(sources.events)
        self._noises = [
            _apply_random_filter(_generate_noise(corpus, noises, events, rng), rng) for _ in range(pool_size)
        ]
        self._events = [_apply_random_filter(_generate_event(events, rng), rng) for _ in range(2 * pool_size)]

    def augment_speech(
        self, source: Floats, rng: Generator, far_field_probability: float = _FAR_FIELD_PROBABILITY
    ) -> Floats:
        """Resample `source` to (CLIP_SAMPLES,), filter it, normalize it to unit power, and add noise and faults.

        A far-field clip is usually reverberant and has an SNR of 5 to 25 dB. Other clips have 25 to 60 dB.
        """
        # The convolution is circular: the reverberant tail wraps around, and simulates speech before the clip.
        spectrum = np.zeros(_BIN_COUNT, np.complex64)
        source_spectrum = np.fft.rfft(source)[:_BIN_COUNT]
        spectrum[: len(source_spectrum)] = source_spectrum
        spectrum *= self._microphone_responses[rng.integers(len(self._microphone_responses))]
        is_far_field = rng.random() < far_field_probability
        if rng.random() < (0.8 if is_far_field else 0.15):
            spectrum *= self._room_responses[rng.integers(len(self._room_responses))]
        clip = np.asarray(np.fft.irfft(spectrum), np.float32)
        clip /= np.float32(np.sqrt(_compute_active_power(clip)))
        snr_db = rng.uniform(5, 25) if is_far_field else rng.uniform(25, 60)
        if is_far_field and rng.random() < _EVENT_PROBABILITY:
            clip += self.sample_event(rng) * _convert_db_to_gain(-snr_db)
            snr_db = rng.uniform(10, 45)
        clip += self.sample_noise(rng) * _convert_db_to_gain(-snr_db)
        return self.distort_clip(clip, rng)

    def distort_clip(self, clip: Floats, rng: Generator) -> Floats:
        """Return `clip`, which has about unit power, or occasionally a copy with a capture fault."""
        return apply_random_fault(clip, rng) if rng.random() < _FAULT_PROBABILITY else clip

    def sample_noise(self, rng: Generator) -> Floats:
        """Return (CLIP_SAMPLES,) of background noise at about unit power. The caller must not modify it."""
        return _sample_clip(self._noises, rng)

    def sample_event(self, rng: Generator) -> Floats:
        """Return (CLIP_SAMPLES,) of a non-speech event at about unit power. The caller must not modify it."""
        return _sample_clip(self._events, rng)

    def compute_network_input(self, clip: Floats) -> Floats:
        """Return the (CLIP_HOPS, bands) level-normalized log filterbank of `clip`."""
        log_fbank = self._compute_fbank(clip)
        compute_relative_log_fbank(log_fbank, create_level_state(), log_fbank)
        return log_fbank

    def sample_speaker_network_input(
        self,
        utterance: Utterance,
        source_length: int,
        mean_normalized: bool,
        rng: Generator,
        far_field_probability: float = _FAR_FIELD_PROBABILITY,
    ) -> Floats:
        """Return the (CLIP_HOPS, bands) network input for a random segment of `utterance`.

        The speed factor is `source_length / CLIP_SAMPLES`. Few speakers have a second session, so session variability
        is simulated by random pitch, band gains and dynamic range. `mean_normalized` subtracts the spectral mean.
        """
        pitched_length = int(rng.choice(find_nearby_fft_lengths(source_length)))
        source = self._corpus.sample_segment(pitched_length, rng, utterance)
        clip = self.augment_speech(source, rng, far_field_probability)
        fbank = restore_formants(self._compute_fbank(clip), pitched_length / source_length)
        fbank *= synthetic.generate_band_gains(rng, FBANK_BAND_COUNT, 1.0 if mean_normalized else 0.6)
        log_fbank = np.empty_like(fbank)
        compute_relative_log_fbank(fbank, create_level_state(), log_fbank)
        log_fbank *= np.float32(rng.uniform(0.9, 1.1))
        if mean_normalized:
            state = create_spectral_mean_state()
            if rng.random() < 0.5:  # simulates the later part of an attempt, when the running mean has converged
                subtract_spectral_mean(fbank, log_fbank, state, np.empty_like(log_fbank))
            subtract_spectral_mean(fbank, log_fbank, state, log_fbank)
        return log_fbank

    def _compute_fbank(self, clip: Floats) -> Floats:
        fbank, _ = self._mfcc_extractor.compute_features(clip)
        return fbank[:CLIP_HOPS]


def _read_directory(directory: Path | None) -> list[Floats]:
    """Return the samples of every audio file under `directory` that is not all zeros."""
    recordings = [read_audio(path) for path in find_audio_files(directory)] if directory else []
    return [samples for samples in recordings if samples.any()]


def _compute_active_power(samples: Floats) -> float:
    """Return the mean power of the hops within 30 dB of the loudest hop."""
    hops = samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES)
    powers = np.einsum("ij,ij->i", hops, hops) / HOP_SAMPLES
    return float(powers[powers >= powers.max() * 1e-3].mean()) + 1e-20


def _convert_db_to_gain(gain_db: float) -> np.float32:
    return np.float32(10 ** (gain_db / 20))


def _sample_clip(pool: list[Floats], rng: Generator) -> Floats:
    offset = rng.integers(_NOISE_SAMPLES - CLIP_SAMPLES)
    return pool[rng.integers(len(pool))][offset : offset + CLIP_SAMPLES]


def _perturb_impulse_response(response: Floats, rng: Generator) -> Doubles:
    """Randomize the room size by resampling `response`, and the source distance by scaling its reverberant part."""
    response = response[max(0, int(np.abs(response).argmax()) - 8) :]
    sample_count = int(len(response) * rng.uniform(0.85, 1.15))
    perturbed = np.fft.irfft(np.fft.rfft(response), sample_count).astype(np.float64)
    perturbed[48:] *= _convert_db_to_gain(rng.uniform(-4, 4))
    return perturbed


def _generate_noise(corpus: Corpus, noises: list[Floats], events: list[Floats], rng: Generator) -> Doubles:
    """Return recorded noise, a mix of events, babble from the corpus, or synthetic wind."""
    selector = rng.random()
    if selector < 0.3 and noises:
        return _resample_random_segment(noises[rng.integers(len(noises))], rng)
    if selector < 0.45 and events:
        return _mix_recordings([events[index] for index in rng.integers(len(events), size=3)], rng)
    if selector < 0.7:
        indices = rng.integers(len(corpus.utterances), size=rng.integers(6, 16))
        return _mix_recordings([corpus.read_utterance(corpus.utterances[index]) for index in indices], rng)
    return synthetic.generate_wind(rng, _NOISE_SAMPLES)


def _generate_event(events: list[Floats], rng: Generator) -> Doubles:
    if events and rng.random() < 0.5:
        return _resample_random_segment(events[rng.integers(len(events))], rng)
    generators = (
        synthetic.generate_music,
        synthetic.generate_impacts,
        synthetic.generate_pulses,
        synthetic.generate_hum,
        synthetic.generate_birdsong,
        synthetic.generate_wind,
    )
    return generators[rng.integers(len(generators))](rng, _NOISE_SAMPLES)


def _apply_random_filter(samples: Doubles, rng: Generator) -> Floats:
    """Filter `samples` with a random microphone response, and normalize the result to unit power."""
    response = synthetic.generate_microphone_response(rng, len(samples) // 2 + 1, rng.uniform(0, 7))
    filtered = np.fft.irfft(np.fft.rfft(samples) * response).astype(np.float32)
    return filtered / np.float32(np.sqrt(_compute_active_power(filtered)))


def _mix_recordings(recordings: list[Floats], rng: Generator) -> Doubles:
    return np.asarray(np.sum([_resample_random_segment(samples, rng) for samples in recordings], axis=0))


def _resample_random_segment(samples: Floats, rng: Generator) -> Doubles:
    """Return (_NOISE_SAMPLES,) from a random offset in `samples`, at a random speed and about unit power."""
    sample_count = 2 * SOURCE_LENGTHS[rng.integers(len(SOURCE_LENGTHS))]
    segment = np.resize(np.roll(samples, rng.integers(len(samples))), sample_count)
    resampled = np.fft.irfft(np.fft.rfft(segment), _NOISE_SAMPLES)
    return np.asarray(resampled / np.sqrt(_compute_active_power(segment)), np.float64)
