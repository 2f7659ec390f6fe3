"""Identify a speaker with the GMM-UBM alone: MFCCs, MAP adaptation of the built-in UBM, and mean frame LLRs.

Run `python examples/gmm_identification.py visitor.wav ada.wav ben.wav`. Those are also the default paths.
"""

import argparse
from pathlib import Path

import edgeverify as ev
from edgeverify import gmm
from edgeverify.features.extraction import extract_features

RELEVANCE_FACTOR = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test_path", type=Path, nargs="?", default=Path("visitor.wav"))
    parser.add_argument("enrollment_paths", type=Path, nargs="*", default=[Path("ada.wav"), Path("ben.wav")])
    parser.add_argument("--threshold", type=float, default=0.3, help="the minimum mean LLR in nats; not calibrated")
    arguments = parser.parse_args()

    model = ev.load_model()
    speakers = []
    for path in arguments.enrollment_paths:
        statistics = gmm.accumulate_statistics(model.ubm, extract_features(model, ev.read_audio(path)).frames)
        speakers.append(gmm.adapt_by_relevance(model.ubm, statistics, RELEVANCE_FACTOR))

    frames = extract_features(model, ev.read_audio(arguments.test_path)).frames
    if not len(frames):
        parser.error(f"{arguments.test_path} contains no speech")
    scorer = gmm.LlrScorer(model.ubm, speakers)
    for path, mean_llr in zip(arguments.enrollment_paths, scorer.compute_prefix_averages(frames)[-1], strict=True):
        print(f"{path.stem}: mean LLR {mean_llr:+.2f}")
    index = scorer.identify_speaker(frames, arguments.threshold)
    print("Speaker:", "unknown" if index is None else arguments.enrollment_paths[index].stem)


if __name__ == "__main__":
    main()
