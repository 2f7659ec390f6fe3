"""Detects capture faults: band limits, saturation, gating, noise suppression, babble and a wrong sample rate.

A distortion that enrollment and test audio share raises every impostor's score. Score normalization compensates for
mild ones, so these limits refuse only gross ones. All measurements are independent of gain and DC offset.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeverify.audio.resample import Resampler
from edgeverify.common.arrays import Floats
from edgeverify.common.constants import HOP_SAMPLES, HOP_SECONDS, SAMPLE_RATE
from edgeverify.enrollment.spectra import compute_spectra
from edgeverify.features.frontend import StreamingFrontend
from edgeverify.model.model import Model
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.schema.takes import Take

_FRAME_SAMPLES = 512
_FRAME_STEP_SECONDS = _FRAME_SAMPLES / 2 / SAMPLE_RATE
_WINDOW = np.hanning(_FRAME_SAMPLES).astype(np.float32)
_CHUNK_ROWS = 256  # frames or hops that are processed at once, which bounds the temporary arrays
_BIN_HZ = SAMPLE_RATE / _FRAME_SAMPLES
_RUMBLE_BINS = 2  # ignored
_BAND_BINS = 8
_BAND_HZ = round(_BAND_BINS * _BIN_HZ)
_BAND_COUNT = _FRAME_SAMPLES // 2 // _BAND_BINS
_REFERENCE_QUANTILE = 0.98  # of a recording's frame powers: the level that the others are relative to
_ACTIVE_POWER = 0.01  # frames above -20 dB count as speech
_MAX_ACTIVE_POWER = 0.25  # in noise, that threshold rises to at most -6 dB
_NOISE_QUANTILE = 0.2
_NOISE_SUBTRACTION_FACTOR = 5  # stationary noise rarely exceeds its _NOISE_QUANTILE by this factor in one band
_MASKED_SPEECH_FACTOR = 0.1  # speech this far below the noise cannot be ruled out
_PEAK_FRAME_FRACTION = 1 / 30  # of the active frames: enough to ignore clicks, and few enough to include fricatives

# Band levels are relative to the strongest band.
_VARIED_TEXT_FLOOR_DB = -47.0  # for free speech and the ten digits, which always include sibilants
_ANY_TEXT_FLOOR_DB = -57.0
_MIN_WIDEBAND_HZ = 4750
_NARROWBAND_FLOOR_DB = -40.0
_MIN_NARROWBAND_HZ = 3000
_LOW_CUTOFF_QUANTILE = 0.025  # of the speech energy
_MAX_LOW_CUTOFF_HZ = 520
_MAX_PASSPHRASE_LOW_CUTOFF_HZ = 340  # unfiltered speech has up to 310 Hz, and a 500 Hz high-pass 345 or more
_PEAK_QUANTILE = 0.998  # of the speech samples
_SATURATION_AMPLITUDE = 0.8  # relative to the peak
_MAX_SATURATED_FRACTION = 0.085  # undistorted speech has 1 to 4%
_GATE_CLOSED_DB = -42.0
_GATE_EDGE_HOPS = 2  # the last hop before a closure may be partly muted
_MIN_GATE_CLOSURES = 4
_MIN_GATE_CLOSURES_PER_SECOND = 0.5
_MAX_GATE_THRESHOLD_DB = -18.0
_LOUD_POWER = 0.05  # -13 dB
_SUPPRESSION_BINS = slice(8, 112)  # 250 to 3,500 Hz, in groups of _SUPPRESSION_GROUP_BINS
_SUPPRESSION_GROUP_BINS = 4
_SUPPRESSION_REFERENCE_QUANTILE = 0.95
_SUPPRESSED_POWER = 10**-4.5
_MAX_SUPPRESSED_FRACTION = 0.14  # unprocessed speech has 0 to 9%
_SPEECH_BINS = slice(8, 128)  # 250 to 4,000 Hz
_MIN_TRIMMED_SECONDS = 3  # a shorter utterance may have no pause but its padding
_BACKGROUND_QUANTILE = 0.1
_FOREGROUND_QUANTILE = 0.95  # of the frames that are _FOREGROUND_MARGIN_DB above the background
_FOREGROUND_MARGIN_DB = 5.0
_MIN_DYNAMIC_RANGE_DB = 17.0  # one talker 15 dB above the noise has 20 dB or more, and a crowd has about 12 dB

_MISTAKEN_SAMPLE_RATE = 48000  # also detects 44.1 kHz
_MAX_SAMPLE_RATE_TEST_SAMPLES = 60 * SAMPLE_RATE
_MIN_DECIMATED_EVIDENCE = 2.0  # in logit-seconds; a second of clear speech has about 3
_MIN_DECIMATED_EVIDENCE_RATIO = 0.5  # 16 kHz speech has at most 0.25

# Added tolerances for a few words, which may have no fricative or consist of one sustained vowel.
_MIN_PRELIMINARY_SPEECH_SECONDS = 0.7
_PRELIMINARY_FLOOR_MARGIN_DB = 8.0
_PRELIMINARY_DYNAMIC_RANGE_MARGIN_DB = 3.0
_PRELIMINARY_LOW_CUTOFF_MARGIN_HZ = 250
_PRELIMINARY_FRACTION_FACTOR = 2.0


@dataclass(frozen=True)
class CaptureMeasurements:
    """The properties of the channel through which some speech was recorded."""

    speech_seconds: float
    wideband_floor_db: float  # the band level that wideband speech of this text reaches
    band_levels_db: Floats  # (bands,): the peak speech level of each 250 Hz band, relative to the strongest
    low_cutoff_hz: float
    max_low_cutoff_hz: int  # for this text
    saturated_fraction: float  # of the speech samples
    gate_threshold_db: float | None  # relative to the loudest speech; None if the speech is not interrupted
    suppressed_fraction: float  # of the loud frames' spectrum that is 45 dB below its frequency's usual peak
    dynamic_range_db: float  # from the pauses to the syllables' peaks

    def compute_bandwidth_hz(self, floor_db: float | None = None) -> int:
        """Return the upper edge of the highest band whose level is at least `floor_db`, or `wideband_floor_db`."""
        floor_db = self.wideband_floor_db if floor_db is None else floor_db
        return (int(np.flatnonzero(self.band_levels_db >= floor_db)[-1]) + 1) * _BAND_HZ

    def find_fault(self, allow_narrowband: bool, is_preliminary: bool = False) -> str | None:
        """Return the cause and the fix of a capture fault, or None.

        `allow_narrowband` accepts the telephone band. `is_preliminary` widens the limits for a sample of a few words,
        and reports nothing for a single word.
        """
        if is_preliminary and self.speech_seconds < _MIN_PRELIMINARY_SPEECH_SECONDS:
            return None
        fraction_factor = _PRELIMINARY_FRACTION_FACTOR if is_preliminary else 1
        if self.saturated_fraction > _MAX_SATURATED_FRACTION * fraction_factor:
            return (
                f"the audio is clipped ({self.saturated_fraction:.0%} of the speech samples are within 2 dB of the "
                "peak): lower the microphone's gain, or step back"
            )
        margin_db = _PRELIMINARY_FLOOR_MARGIN_DB * is_preliminary
        wideband_floor_db = _ANY_TEXT_FLOOR_DB if is_preliminary else self.wideband_floor_db
        if self.compute_bandwidth_hz(wideband_floor_db - margin_db) < _MIN_WIDEBAND_HZ:
            floor_db = _NARROWBAND_FLOOR_DB if allow_narrowband else wideband_floor_db
            min_bandwidth_hz = _MIN_NARROWBAND_HZ if allow_narrowband else _MIN_WIDEBAND_HZ
            if self.compute_bandwidth_hz(floor_db - margin_db) < min_bandwidth_hz:
                return (
                    f"the audio's bandwidth is {self.compute_bandwidth_hz(floor_db)} Hz, and this model needs "
                    f"{min_bandwidth_hz} Hz: record at 16 kHz or more, with an uncovered microphone, "
                    "and without a telephone or Bluetooth link or noise suppression"
                )
        if self.low_cutoff_hz > self.max_low_cutoff_hz + _PRELIMINARY_LOW_CUTOFF_MARGIN_HZ * is_preliminary:
            return (
                f"the audio's band starts at {self.low_cutoff_hz:.0f} Hz, and must start below "
                f"{self.max_low_cutoff_hz} Hz: turn off the high-pass filter, or use another microphone"
            )
        if self.gate_threshold_db is not None and self.gate_threshold_db > _MAX_GATE_THRESHOLD_DB:
            return (
                f"the audio is gated (muted whenever it is {-self.gate_threshold_db:.0f} dB below its peak): "
                "turn off the noise gate and noise suppression"
            )
        if self.suppressed_fraction > _MAX_SUPPRESSED_FRACTION * fraction_factor:
            return (
                f"the audio has strong noise suppression ({self.suppressed_fraction:.0%} of the speech spectrum is "
                "muted): turn it off in the microphone, its driver and the recording program"
            )
        if self.dynamic_range_db < _MIN_DYNAMIC_RANGE_DB - _PRELIMINARY_DYNAMIC_RANGE_MARGIN_DB * is_preliminary:
            return (
                f"no single speaker dominates the audio (its peaks are {self.dynamic_range_db:.0f} dB above the "
                f"background, and must be {_MIN_DYNAMIC_RANGE_DB:.0f} dB): record one person, near the microphone, "
                "in a quieter place"
            )
        return None


def find_capture_fault(model: Model, takes: Sequence[Take], is_preliminary: bool = False) -> str | None:
    """Return the cause and the fix of a fault that `model` cannot compensate for in `takes` as a whole, or None."""
    measurements = _measure_takes(takes)
    allow_narrowband = all(accepts_narrowband(model, take.mode) for take in takes)
    return None if measurements is None else measurements.find_fault(allow_narrowband, is_preliminary)


def find_sample_rate_fault(model: Model, takes: Sequence[Take]) -> str | None:
    """Return the cause and the fix if a mode's `takes` are 44.1 or 48 kHz samples that were passed as 16 kHz.

    Decimation restores such speech, and makes true 16 kHz speech unrecognizable to the VAD.
    """
    frontend = StreamingFrontend(model.config.frontend, model.vad_network)

    def compute_speech_evidence(samples: Floats) -> float:
        return float(np.maximum(frontend.process_clip(samples).vad_logits, 0).sum()) * HOP_SECONDS

    for mode in dict.fromkeys(take.mode for take in takes):
        clips = [take.samples[:_MAX_SAMPLE_RATE_TEST_SAMPLES] for take in takes if take.mode == mode]
        samples = np.concatenate(clips)[:_MAX_SAMPLE_RATE_TEST_SAMPLES]
        evidence = compute_speech_evidence(Resampler(_MISTAKEN_SAMPLE_RATE).resample_block(samples, is_last=True))
        if evidence > _MIN_DECIMATED_EVIDENCE and (
            evidence > _MIN_DECIMATED_EVIDENCE_RATIO * compute_speech_evidence(samples)
        ):
            return (
                f"the {mode} takes sound like 44.1 or 48 kHz audio played at 16 kHz: "
                "give their true sample rate, or resample them to 16 kHz"
            )
    return None


def accepts_narrowband(model: Model, mode: Mode) -> bool:
    """Return whether `model` holds its false-accept rate on telephone-band audio in `mode`."""
    return model.second_pass is not None and not MODE_CONFIGS[mode].is_text_dependent


def _measure_takes(takes: Sequence[Take]) -> CaptureMeasurements | None:
    has_varied_text = not any(MODE_CONFIGS[take.mode].uses_passphrase for take in takes)
    return measure_capture([take.samples for take in takes], has_varied_text)


def measure_capture(recordings: Sequence[Floats], has_varied_text: bool = False) -> CaptureMeasurements | None:
    """Measure `recordings` of speech (16 kHz, finite) together. Returns None if they are all constant or too short.

    `has_varied_text` asserts that the speech includes sibilants, which allows a stricter test of its bandwidth.
    """
    recordings = [samples for samples in recordings if len(samples) >= _FRAME_SAMPLES]
    hop_powers = {
        index: powers
        for index, samples in enumerate(recordings)
        if (powers := _compute_hop_powers(samples)) is not None
    }
    sample_counts = [_count_saturated_samples(recordings[index], powers) for index, powers in hop_powers.items()]
    spectrograms = [powers for samples in recordings if (powers := _compute_spectrogram(samples)) is not None]
    if not spectrograms or not hop_powers:
        return None
    saturated_count, speech_count = np.sum(sample_counts, axis=0)
    active_count = sum(map(len, _select_frames(spectrograms, _ACTIVE_POWER)))
    cumulative_power = np.cumsum(sum(chunk.sum(axis=0) for chunk in _select_frames(spectrograms, _ACTIVE_POWER)))
    return CaptureMeasurements(
        active_count * _FRAME_STEP_SECONDS,
        _VARIED_TEXT_FLOOR_DB if has_varied_text else _ANY_TEXT_FLOOR_DB,
        _compute_band_levels_db(spectrograms, active_count),
        float(np.searchsorted(cumulative_power, _LOW_CUTOFF_QUANTILE * cumulative_power[-1])) * _BIN_HZ,
        _MAX_LOW_CUTOFF_HZ if has_varied_text else _MAX_PASSPHRASE_LOW_CUTOFF_HZ,
        float(saturated_count / speech_count),
        _estimate_gate_threshold_db(list(hop_powers.values())),
        _compute_suppressed_fraction(spectrograms),
        float(np.median([_compute_dynamic_range_db(powers) for powers in spectrograms])),
    )


def _split_chunks(rows: Floats) -> list[Floats]:
    return [rows[start : start + _CHUNK_ROWS] for start in range(0, len(rows), _CHUNK_ROWS)]


def _select_frames(spectrograms: Sequence[Floats], min_power: float) -> Iterator[Floats]:
    """Yield, in chunks, the frames whose total power exceeds `min_power`."""
    for powers in spectrograms:
        yield from (chunk[chunk.sum(axis=1) > min_power] for chunk in _split_chunks(powers))


def _compute_reference_power(powers: Floats) -> float:
    """Return the level of the loudest speech. Digital silence is excluded, so that padding has no effect."""
    powers = powers[powers > 1e-10 * powers.max()]
    return float(np.quantile(powers, _REFERENCE_QUANTILE)) if len(powers) else 0.0


def _compute_spectrogram(samples: Floats) -> Floats | None:
    """Return (frames, bins): power relative to that of the loudest frames. None if `samples` is constant."""
    frames = sliding_window_view(samples, _FRAME_SAMPLES)[:: _FRAME_SAMPLES // 2]
    offset = samples.mean()
    powers = np.empty((len(frames), _FRAME_SAMPLES // 2), np.float32)
    for frame_chunk, power_chunk in zip(_split_chunks(frames), _split_chunks(powers), strict=True):
        centered = frame_chunk - offset
        centered -= centered.mean(axis=1, keepdims=True)
        power_chunk[:] = np.abs(compute_spectra(centered * _WINDOW)[:, :-1]) ** 2
    powers[:, :_RUMBLE_BINS] = 0
    reference_power = _compute_reference_power(powers.sum(axis=1))
    return np.divide(powers, reference_power, out=powers) if reference_power else None


def _split_hops(samples: Floats) -> Floats:
    return samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES)


def _compute_hop_powers(samples: Floats) -> Floats | None:
    """Return (hops,): power relative to that of the loudest hops. None if `samples` is constant."""
    offset = samples.mean()
    powers = np.concatenate([(chunk - offset).var(axis=1) for chunk in _split_chunks(_split_hops(samples))])
    reference_power = _compute_reference_power(powers)
    return powers / reference_power if reference_power else None


def _compute_band_levels_db(spectrograms: Sequence[Floats], active_frame_count: int) -> Floats:
    """Subtract the stationary noise first: hiss that is added after a band limit does not widen the speech band."""
    speech_powers = []
    for powers in spectrograms:
        band_powers = powers.reshape(-1, _BAND_COUNT, _BAND_BINS).sum(axis=2)
        noise_powers = np.quantile(band_powers, _NOISE_QUANTILE, axis=0)
        speech_powers.append(
            np.maximum(band_powers - _NOISE_SUBTRACTION_FACTOR * noise_powers, _MASKED_SPEECH_FACTOR * noise_powers)
        )
    sorted_powers = np.sort(np.concatenate(speech_powers), axis=0)
    rank = min(max(2, int(_PEAK_FRAME_FRACTION * active_frame_count)), len(sorted_powers))
    levels_db = 10 * np.log10(sorted_powers[-rank] + 1e-20)
    return np.asarray(levels_db - levels_db.max())


def _compute_suppressed_fraction(spectrograms: Sequence[Floats]) -> float:
    chunks = (chunk[:, _SUPPRESSION_BINS] for chunk in _select_frames(spectrograms, _LOUD_POWER) if len(chunk))
    powers = np.concatenate([chunk.reshape(len(chunk), -1, _SUPPRESSION_GROUP_BINS).sum(axis=2) for chunk in chunks])
    return float(np.mean(powers < _SUPPRESSED_POWER * np.quantile(powers, _SUPPRESSION_REFERENCE_QUANTILE, axis=0)))


def _compute_dynamic_range_db(powers: Floats) -> float:
    active_indices = np.flatnonzero(powers.sum(axis=1) > _ACTIVE_POWER)
    if np.ptp(active_indices) * _FRAME_STEP_SECONDS > _MIN_TRIMMED_SECONDS:
        powers = powers[active_indices[0] : active_indices[-1]]
    levels_db = 10 * np.log10(powers[:, _SPEECH_BINS].sum(axis=1) + 1e-12)
    levels_db -= np.quantile(levels_db, _BACKGROUND_QUANTILE)
    return float(np.quantile(levels_db[levels_db >= min(_FOREGROUND_MARGIN_DB, levels_db.max())], _FOREGROUND_QUANTILE))


def _count_saturated_samples(samples: Floats, hop_powers: Floats) -> tuple[int, int]:
    """Return the number of speech samples near the positive or the negative peak, and that of all speech samples."""
    noise_threshold = min(2 * float(np.quantile(hop_powers, _NOISE_QUANTILE)), _MAX_ACTIVE_POWER)
    speech = _split_hops(samples)[hop_powers > max(_ACTIVE_POWER, noise_threshold)].ravel()
    speech -= samples.mean()
    low, high = _SATURATION_AMPLITUDE * np.quantile(speech, (1 - _PEAK_QUANTILE, _PEAK_QUANTILE), overwrite_input=True)
    return int(np.count_nonzero((speech <= low) | (speech >= high))), len(speech)


def _estimate_gate_threshold_db(hop_powers: Sequence[Floats]) -> float | None:
    """Return the median level from which the audio drops to silence, or None if it rarely does.

    The last drop of each recording is excluded, because it may be the start of padding.
    """
    edge_levels_db = []
    open_seconds = 0.0
    for powers in hop_powers:
        levels_db = 10 * np.log10(powers + 1e-20)
        open_indices = np.flatnonzero(levels_db > _GATE_CLOSED_DB)
        open_seconds += len(open_indices) * HOP_SECONDS
        for index in open_indices[:-1][np.diff(open_indices) > 1]:
            edge_levels_db.append(levels_db[max(0, index + 1 - _GATE_EDGE_HOPS) : index + 1].max())
    if len(edge_levels_db) < max(_MIN_GATE_CLOSURES, _MIN_GATE_CLOSURES_PER_SECOND * open_seconds):
        return None
    return float(np.median(edge_levels_db))
