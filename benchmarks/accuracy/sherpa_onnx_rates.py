"""Print sherpa-onnx's error rates on trial sets: sherpa_onnx_rates.py MODEL.onnx SET ...

It needs an environment with sherpa-onnx and soundfile. Each clip is cut to its known speech boundaries, and scored by
its cosine with the mean enrollment embedding. The threshold passes `FALSE_ACCEPT_RATE` of the set's impostor trials,
between design speakers or between all speakers. The rates are those of the held-out enrolled speakers.
"""

import csv
import os
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import sherpa_onnx

FALSE_ACCEPT_RATE = 0.001


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def normalize_length(vector):
    return vector / np.linalg.norm(vector)


def embed_file(extractor, directory, row):
    samples, sample_rate = soundfile.read(directory / row["path"], dtype="float32")
    start, end = (round(float(row[key]) * sample_rate) for key in ("speech_start", "speech_end"))
    stream = extractor.create_stream()
    stream.accept_waveform(sample_rate, samples[start:end])
    stream.input_finished()
    return normalize_length(np.array(extractor.compute(stream)))


def report_set(extractor, directory):
    files = {row["path"]: row for row in read_rows(directory / "files.tsv") if row["speaker"]}
    embeddings = {path: embed_file(extractor, directory, row) for path, row in files.items()}
    enrollment_paths = defaultdict(list)
    for row in read_rows(directory / "enroll.tsv"):
        enrollment_paths[row["profile"]].append(row["path"])
    profile_embeddings = {
        profile: normalize_length(np.mean([embeddings[path] for path in paths], axis=0))
        for profile, paths in enrollment_paths.items()
    }
    trials = [row for row in read_rows(directory / "trials.tsv") if row["label"] in ("target", "impostor")]
    scores = np.array([profile_embeddings[row["profile"]] @ embeddings[row["path"]] for row in trials])
    is_target = np.array([row["label"] == "target" for row in trials])
    held_out_speakers = sorted({row["speaker"] for row in files.values()})[2::3]
    is_held_out = np.isin([files[enrollment_paths[row["profile"]][0]]["speaker"] for row in trials], held_out_speakers)
    is_design = ~is_held_out & ~np.isin([files[row["path"]]["speaker"] for row in trials], held_out_speakers)

    eer = min(max((scores[is_target] < value).mean(), (scores[~is_target] >= value).mean()) for value in scores)
    print(f"{directory.name}: EER {eer:.2%}")
    for label, is_fitted in ("design", is_design), ("all", True):
        is_accepted = scores > np.quantile(scores[is_fitted & ~is_target], 1 - FALSE_ACCEPT_RATE)
        print(
            f"  threshold from {label} speakers: rejected {1 - is_accepted[is_held_out & is_target].mean():.1%}, "
            f"impostors {is_accepted[is_held_out & ~is_target].mean():.2%}"
        )


def main():
    extractor = sherpa_onnx.SpeakerEmbeddingExtractor(sherpa_onnx.SpeakerEmbeddingExtractorConfig(sys.argv[1], 1))
    for directory in sys.argv[2:]:
        report_set(extractor, Path(directory))


if __name__ == "__main__":
    main()
