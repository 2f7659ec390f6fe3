"""Write demo clips, and 0.5 s of noise, as raw audio in a USB microphone's format: 48 kHz, stereo, S32_LE.

Usage: render_clips.py OUTPUT_DIRECTORY CLIP_NAME...

An answer such as `ada-digits-40719` is also written as one file for each digit, such as `ada-digit-4`.
"""

import sys
from pathlib import Path

import numpy as np
import soxr

from edgeverify.audio.files import read_audio
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.demo.clips import get_clip_path

CARD_SAMPLE_RATE = 48000
NOISE_RMS = 3e-4
MARGIN_SAMPLES = SAMPLE_RATE // 20


def read_trimmed_clip(clip_name: str, word_count: int = 1) -> list[np.ndarray]:
    """Split the clip at its longest pauses into spans above 5% of its peak amplitude, with `MARGIN_SAMPLES` each."""
    samples = read_audio(get_clip_path(clip_name))
    active_indices = np.flatnonzero(np.abs(samples) > 0.05 * np.abs(samples).max())
    words = np.split(active_indices, np.sort(np.argsort(-np.diff(active_indices))[: word_count - 1]) + 1)
    return [samples[max(word[0] - MARGIN_SAMPLES, 0) : word[-1] + MARGIN_SAMPLES] for word in words]


def write_raw_audio(path: Path, samples: np.ndarray) -> None:
    """Write `samples`, mono at `SAMPLE_RATE`, with added noise and 6 dB of headroom."""
    resampled = soxr.resample(samples, SAMPLE_RATE, CARD_SAMPLE_RATE)
    resampled += np.random.default_rng(0).normal(0, NOISE_RMS, len(resampled))
    (np.repeat(resampled, 2) * 2**30).astype("<i4").tofile(path)


def main() -> None:
    output_directory = Path(sys.argv[1])
    output_directory.mkdir()
    for clip_name in sys.argv[2:]:
        write_raw_audio(output_directory / clip_name, read_trimmed_clip(clip_name)[0])
        speaker, _, digits = clip_name.partition("-digits-")
        for digit, samples in zip(digits, read_trimmed_clip(clip_name, len(digits)), strict=False):
            write_raw_audio(output_directory / f"{speaker}-digit-{digit}", samples)
    write_raw_audio(output_directory / "noise", np.zeros(SAMPLE_RATE // 2))


if __name__ == "__main__":
    main()
