"""Measure how often the default door admits target speakers, and impostors who replay a passphrase.

Usage: make bench-door
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import typer
from door_simulation import AcousticChannel, DoorSimulator, choose_item, draw_household

from edgeverify.common.constants import DAY_SECONDS
from edgeverify.common.errors import UnsafeEnrollmentError
from edgeverify.door.messages import LockoutCleared
from edgeverify.storage.model_files import load_model

VISITS_PER_DAY = 4  # by each speaker
BOOTSTRAP_SAMPLE_COUNT = 2000
IMPOSTOR_GROUPS = ("unenrolled speaker", "household member")


@dataclass
class VisitStatistics:
    counts_by_target: dict[str, Counter] = field(default_factory=lambda: defaultdict(Counter))
    seconds_to_unlock: list[float] = field(default_factory=list)
    reject_reasons: Counter = field(default_factory=Counter)  # of target visits


def run_target_visits(simulator, household, corpus_directory, day_count, statistics):
    """Simulate `day_count` days of evenly spaced visits by `household`, and update `statistics`."""
    for target in household * (day_count * VISITS_PER_DAY):
        simulator.now += DAY_SECONDS / VISITS_PER_DAY / len(household)
        visit = simulator.simulate_visit(AcousticChannel(corpus_directory, simulator.rng), target, target)
        event_counts = Counter(event.event for event in visit.events)
        is_admitted = visit.seconds_to_unlock is not None
        if is_admitted:
            statistics.seconds_to_unlock.append(visit.seconds_to_unlock)
        statistics.reject_reasons.update(event.reason for event in visit.events if event.event == "refused")
        statistics.counts_by_target[target.name].update(
            visits=1,
            first_passphrase_accepted=visit.passphrase_count == 1 and event_counts["woken"] > 0,
            admitted_at_first_try=is_admitted and visit.passphrase_count == event_counts["challenged"] == 1,
            admitted=is_admitted,
            locked_out=event_counts["locked-out"] > 0,
            limit_reached=simulator.door.lockout.is_limit_reached(target.name, simulator.now),
        )


def run_replay_attacks(simulator, household, unenrolled_speakers, corpus_directory, attack_count, statistics):
    """Replay each target's passphrase `attack_count` times for each of `IMPOSTOR_GROUPS`, and update `statistics`."""
    for target in household * attack_count:
        other_members = [speaker for speaker in household if speaker is not target]
        for group, impostors in zip(IMPOSTOR_GROUPS, (unenrolled_speakers, other_members), strict=True):
            simulator.controller.handle_input(LockoutCleared())
            channel = AcousticChannel(corpus_directory, simulator.rng)
            visit = simulator.simulate_visit(channel, target, choose_item(impostors, simulator.rng))
            counts = statistics.counts_by_target[target.name]
            counts[group, "challenges"] += sum(event.event == "challenged" for event in visit.events)
            counts[group, "accepts"] += visit.seconds_to_unlock is not None


def print_report(statistics, include_attacks, rng):
    speaker_counts = list(statistics.counts_by_target.values())

    def print_rate(label, numerator_key, denominator_key="visits"):
        pairs = np.array([(counts[numerator_key], counts[denominator_key]) for counts in speaker_counts])
        resampled = pairs[rng.integers(len(pairs), size=(BOOTSTRAP_SAMPLE_COUNT, len(pairs)))].sum(axis=1)
        low, high = np.percentile(resampled[:, 0] / resampled[:, 1], [2.5, 97.5])
        numerator, denominator = pairs.sum(axis=0)
        print(f"{label:<52}{numerator / denominator:7.2%}  ({numerator} of {denominator}; {low:.2%} to {high:.2%})")

    print_rate("first passphrase accepted", "first_passphrase_accepted")
    print_rate("admitted at the first try", "admitted_at_first_try")
    print_rate("admitted within three challenges", "admitted")
    print_rate("visits that ended in a lockout wait", "locked_out")
    print_rate("visits that reached the daily failure limit", "limit_reached")
    for group in IMPOSTOR_GROUPS if include_attacks else ():
        print_rate(f"replayed passphrase, {group}'s answer", (group, "accepts"), (group, "challenges"))
    median, percentile_90 = np.percentile(statistics.seconds_to_unlock, [50, 90])
    print(f"seconds to unlock: median {median:.1f}, 90th percentile {percentile_90:.1f}")
    min_admission_rate = min(counts["admitted"] / counts["visits"] for counts in speaker_counts)
    print(f"the worst speaker was admitted on {min_admission_rate:.0%} of visits")
    print(
        "target rejects:", ", ".join(f"{reason} {count}" for reason, count in statistics.reject_reasons.most_common())
    )


def main(
    corpus_directory: Path,
    households: int = 27,
    days: int = 3,
    attacks: int = 10,
    model: str = "default",
    seed: int = 0,
):
    """`attacks` is the number of visits against each target by unenrolled speakers, and again by household members."""
    loaded_model = load_model(model)
    rng = np.random.default_rng(seed)
    statistics = VisitStatistics()
    for _ in range(households):
        household, unenrolled_speakers = draw_household(corpus_directory, rng)
        try:
            simulator = DoorSimulator(loaded_model, household, corpus_directory, rng)
        except UnsafeEnrollmentError as error:
            print(f"household skipped: {error}")
            continue
        run_target_visits(simulator, household, corpus_directory, days, statistics)
        run_replay_attacks(simulator, household, unenrolled_speakers, corpus_directory, attacks, statistics)
    speaker_count = len(statistics.counts_by_target)
    print(f"{households} households from {speaker_count} speakers; 95% bootstrap intervals over speakers")
    print_report(statistics, attacks > 0, rng)


if __name__ == "__main__":
    typer.run(main)
