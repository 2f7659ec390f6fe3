"""Times Kaldi's programs on the work of the LLR path and of EM, at the size of an edgeverify model."""

import struct

import numpy as np
import soundfile
from processes import measure_process

from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE

UTTERANCE_SECONDS = 2  # Kaldi is slower on longer utterances, whose matrices exceed the CPU cache


class KaldiBenchmark:
    """Runs the programs installed under `kaldi_prefix`, with their files in `work_directory`.

    Args:
        model: Supplies the feature configuration and the component counts.
        speech: (samples,) audio to score, a multiple of `UTTERANCE_SECONDS` long.
        frames: (frames, dimensions) features for EM.
    """

    def __init__(self, kaldi_prefix, work_directory, model, speech, frames):
        self._program_directory = kaldi_prefix / "bin"
        self._directory = work_directory
        self._config = model.config
        self._component_count = len(model.ubm.weights)
        self._hop_count = len(speech) // HOP_SAMPLES
        self._frame_count = len(frames)
        self._write_utterances("long", speech.reshape(-1, UTTERANCE_SECONDS * SAMPLE_RATE))
        self._write_utterances("short", [speech[: SAMPLE_RATE // 10]])
        archive_header = b"frames \0BFM " + struct.pack("<bibi", 4, len(frames), 4, frames.shape[1])
        (work_directory / "frames").write_bytes(archive_header + frames.astype("<f4").tobytes())
        self._extract_features("long")
        self._train_gmm("features", 20 * self._component_count, 2, "ubm")
        self._train_gmm("features", 10 * self._component_count, 2, "speaker")

    def measure_llr_seconds_per_hop(self):
        """Return each stage's CPU seconds per hop. A 0.1 s run is subtracted, to exclude startup and model loading."""
        long_seconds = self._extract_features("long") | self._score_features()
        short_seconds = self._extract_features("short") | self._score_features()
        return {stage: (long_seconds[stage] - short_seconds[stage]) / self._hop_count for stage in long_seconds}

    def measure_em_seconds(self, iteration_count):
        """Return the CPU seconds of initialization and `iteration_count` EM iterations."""
        return self._train_gmm("frames", self._frame_count, iteration_count, "trained")

    def _write_utterances(self, scp_name, utterances):
        paths = [self._directory / f"{scp_name}-{index}.wav" for index in range(len(utterances))]
        for path, samples in zip(paths, utterances, strict=True):
            soundfile.write(path, np.clip(samples, -1, 1), SAMPLE_RATE, "PCM_16")
        (self._directory / scp_name).write_text("".join(f"{path.stem} {path}\n" for path in paths))

    def _time_program(self, program, *arguments):
        return measure_process(self._program_directory / program, *arguments).cpu_seconds

    def _get_archive_specifier(self, archive_name):
        return f"ark:{self._directory / archive_name}"

    def _extract_features(self, scp_name):
        frontend = self._config.frontend
        mfcc_options = [
            "--dither=0",
            "--use-energy=false",
            "--cepstral-lifter=0",
            f"--num-mel-bins={frontend.mel_band_count}",
            f"--num-ceps={frontend.cepstrum_count}",
        ]
        cepstra = self._get_archive_specifier("cepstra")
        features = self._get_archive_specifier("features")
        return {
            "mfcc": self._time_program(
                "compute-mfcc-feats", *mfcc_options, f"scp:{self._directory / scp_name}", cepstra
            ),
            "deltas": self._time_program("add-deltas", f"--delta-order={frontend.delta_order}", cepstra, features),
        }

    def _score_features(self):
        features = self._get_archive_specifier("features")
        selection = self._get_archive_specifier("gselect")
        likelihoods = self._get_archive_specifier("likelihoods")
        top_option = f"--n={self._config.top_component_count}"
        stage_seconds = {
            "gselect": self._time_program("gmm-gselect", top_option, self._directory / "ubm", features, selection)
        }
        for gmm_name in ("ubm", "speaker"):
            stage_seconds[gmm_name] = self._time_program(
                "gmm-global-get-frame-likes",
                f"--gselect={selection}",
                self._directory / gmm_name,
                features,
                likelihoods,
            )
        return stage_seconds

    def _train_gmm(self, archive_name, frame_count, iteration_count, gmm_name):
        return self._time_program(
            "gmm-global-init-from-feats",
            f"--num-gauss={self._component_count}",
            f"--num-gauss-init={self._component_count}",
            f"--num-frames={frame_count}",
            f"--num-iters={iteration_count}",
            "--num-threads=1",
            "--remove-low-count-gaussians=false",
            self._get_archive_specifier(archive_name),
            self._directory / gmm_name,
        )
