"""Count the copies that the whole verifier accepts: replay_end_to_end.py SHARED SETS [--model NAME] [--held-out]

Each profile's history holds what the verifier stored from its live utterances, and other speech up to the bound.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from replay import ENROLLMENT_TAKES, Simulator, build_filler, read_digits
from replay_playback import list_playback_profiles

from edgeverify import EdgeVerifyError, Reason, ReplayHistory, Take, Verifier, enroll, load_model, read_audio
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.model.fingerprints import FingerprintHistory
from edgeverify.schema.events import select_final_decision


class Door:
    """One enrolled profile and its history. `outcomes` counts the decisions' reasons by row title."""

    def __init__(self, model, takes, history_data, outcomes):
        self.model = model
        self.mode = takes[0].mode
        self.voiceprint = enroll(model, "target", takes)
        self.history = ReplayHistory()
        self.history.import_profile("target", history_data)
        self.history.add_takes("target", takes)
        self.outcomes = outcomes

    def verify_clip(self, title, samples, prompt=None, is_live=False):
        """Count the decision. Only a live utterance changes the history, so copies are independent trials."""
        data = self.history.export_profile("target")
        verifier = Verifier(self.model, [self.voiceprint], self.mode, prompt=prompt, replay_history=self.history)
        decision = select_final_decision(verifier.feed(samples) + verifier.finish())
        self.outcomes[title][decision.reason] += 1
        if not is_live:
            self.history.import_profile("target", data)


def measure_playback(simulator, create_door, set_directory):
    for paths in list_playback_profiles(simulator, set_directory):
        if door := create_door([Take(read_audio(path), "phrase") for path in paths["enrollment"]]):
            for label in ("target", "playback"):
                for path in paths[label]:
                    door.verify_clip(f"{set_directory.name}, {label}", read_audio(path), is_live=label == "target")


def measure_splices(simulator, create_door, name):
    rng = simulator.rng

    def add_margins(samples):
        return np.pad(samples, SAMPLE_RATE // 2)

    for speaker in simulator.list_speakers(name):
        simulator.move_door()
        digit_takes = read_digits(speaker)
        takes = [
            Take(simulator.capture(add_margins(samples), "fixed", min_snr_db=15), "challenge", digit)
            for digit in range(10)
            for samples in digit_takes[digit][:ENROLLMENT_TAKES]
        ]
        if not (door := create_door(takes)):
            continue
        pieces = {}
        for take_index in range(ENROLLMENT_TAKES, ENROLLMENT_TAKES + 3):
            digits = rng.permutation(10)[:5]
            parts = [digit_takes[digit][take_index] for digit in digits]
            samples = simulator.capture(add_margins(np.concatenate(parts)), "street")
            door.verify_clip(f"{name}, live", samples, "".join(map(str, digits)), is_live=True)
            recording = simulator.record(np.concatenate(parts))
            pieces |= zip(digits, np.split(recording, np.cumsum(list(map(len, parts)))), strict=False)
        for title, max_speed_change in (("spliced", 0), ("spliced, up to 3% off", 0.03)) * 3:
            digits = rng.permutation(list(pieces))[:5]
            recording = add_margins(np.concatenate([pieces[digit] for digit in digits]))
            samples = simulator.play(recording, 1 + max_speed_change * rng.uniform(-1, 1))
            door.verify_clip(f"{name}, {title}", samples, "".join(map(str, digits)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared_directory", type=Path)
    parser.add_argument("sets_directory", type=Path, help="holds passphrase-clean and passphrase-street")
    parser.add_argument("--model", default="default")
    parser.add_argument("--state", type=Path, help="the state directory in which the model is installed")
    parser.add_argument("--held-out", action="store_true")
    arguments = parser.parse_args()
    model = load_model(arguments.model, arguments.state)
    simulator = Simulator(arguments.shared_directory / "speech" / "dev", arguments.held_out)
    filler = np.array_split(build_filler(simulator.corpus_directory), 1000, axis=1)
    history_data = FingerprintHistory().append_fingerprints([(frames, None) for frames in filler]).to_bytes()
    outcomes = defaultdict(Counter)

    def create_door(takes):
        try:
            return Door(model, takes, history_data, outcomes)
        except EdgeVerifyError as error:
            print(f"Skipped a profile: {error}")
            return None

    for channel in ("clean", "street"):
        measure_playback(simulator, create_door, arguments.sets_directory / f"passphrase-{channel}")
    for name in ("digits", "words/arabic"):
        measure_splices(simulator, create_door, name)
    print("| Trials | Count | Accepted | Called a replay |\n|---|---|---|---|")
    for title, counts in outcomes.items():
        print(f"| {title} | {counts.total()} | {counts[Reason.MATCH]} | {counts[Reason.REPLAY]} |")


if __name__ == "__main__":
    main()
