"""`edgeverify bench`."""

import json
from dataclasses import replace
from typing import Annotated

import numpy as np
import typer

from edgeverify.cli import options
from edgeverify.cli.views.tables import print_table
from edgeverify.common.constants import HOP_SECONDS
from edgeverify.common.paths import get_state_directory
from edgeverify.evaluation import benchmark
from edgeverify.service.timing import SECOND_PASS_SPEECH_SECONDS, measure_second_pass_seconds
from edgeverify.storage.model_files import load_model

# The labels are also keys in the JSON output.
_WORKLOADS = {
    "LLR path, 1 profile, 1 s a call": benchmark.LLR_IN_BLOCKS,
    "LLR path, 1 profile, 10 ms a call": benchmark.LLR_BY_HOP,
    "Whole verifier, free, 1 profile, 40 ms a call": benchmark.FREE_1_PROFILE,
    "Whole verifier, free, 50 profiles, 40 ms a call": benchmark.FREE_50_PROFILES,
    "Whole verifier, phrase, 5 profiles, 40 ms a call": benchmark.PHRASE_5_PROFILES,
}
_REPEAT_COUNT = 3


def run_command(
    speech_seconds: Annotated[
        int, typer.Option("--seconds", metavar="N", min=1, max=3600, help="Seconds of speech in each run.")
    ] = 30,
    model_name: options.ModelOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Time the verifier on this machine, in CPU time per 10 ms hop of continuous speech."""
    model = load_model(model_name, get_state_directory(), apply_overrides=False)
    runner = benchmark.create_demo_benchmark(model, speech_seconds)
    seconds_per_hop = {
        label: min(runner.measure_seconds_per_hop(workload) for _ in range(_REPEAT_COUNT))
        for label, workload in _WORKLOADS.items()
    }
    call_durations = runner.measure_call_durations(replace(benchmark.PHRASE_5_PROFILES, block_hops=1))
    tail_latency = float(np.quantile(call_durations, 0.999))
    second_pass_seconds = model.second_pass and measure_second_pass_seconds(model.second_pass, runner.speech)
    if as_json:
        results = {"seconds_a_hop": seconds_per_hop, "phrase_hop_seconds_99_9": tail_latency}
        print(json.dumps(results | ({"second_pass_seconds": second_pass_seconds} if second_pass_seconds else {})))
        return
    rows = [
        (label, f"{seconds * 1e6:.1f}", f"{seconds / HOP_SECONDS:.2%}") for label, seconds in seconds_per_hop.items()
    ]
    print_table([("", "us a hop", "of a core"), *rows], right_aligned_columns=(1, 2))
    print(f"In phrase mode at 10 ms a call, 99.9% of calls took {tail_latency * 1e3:.2f} ms or less.")
    if second_pass_seconds:
        print(f"The second pass takes {second_pass_seconds * 1e3:.0f} ms for {SECOND_PASS_SPEECH_SECONDS} s of speech.")
