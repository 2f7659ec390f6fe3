"""Measures the verifier's CPU time when every hop is scored."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
from msgspec import structs

from edgeverify.audio.files import read_audio
from edgeverify.common.arrays import Doubles, Floats
from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE, STEP_HOPS
from edgeverify.demo.clips import DEMO_TRIALS, ENROLLED_SPEAKERS, get_clip_path, load_enrollment_takes
from edgeverify.enrollment.enroll import enroll
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.modes import Mode
from edgeverify.service.warm_up import force_vad_active
from edgeverify.verification.verifier import Verifier

FILE_BLOCK_HOPS = 100  # 1 s, the block size in which files are read
_WARM_UP_SECONDS = 5  # excludes kernel loading from the measurement


@dataclass(frozen=True)
class Workload:
    mode: Mode
    profile_count: int
    block_hops: int  # per call of `Verifier.feed`; must divide FILE_BLOCK_HOPS
    llr_only: bool = False


LLR_IN_BLOCKS = Workload("free", 1, FILE_BLOCK_HOPS, llr_only=True)
LLR_BY_HOP = Workload("free", 1, 1, llr_only=True)
PHRASE_5_PROFILES = Workload("phrase", 5, STEP_HOPS)
FREE_1_PROFILE = Workload("free", 1, STEP_HOPS)
FREE_50_PROFILES = Workload("free", 50, STEP_HOPS)


class VerifierBenchmark:
    """Times new verifiers on the whole seconds of `speech`. The VAD runs, but labels every hop as speech.

    Free mode's fusion has no weights, since the speaker networks would stop at an early decision.
    """

    def __init__(self, model: Model, voiceprints: Sequence[Voiceprint], speech: Floats) -> None:
        fused = model.calibration.fused.copy()
        if "free" in fused:
            fused["free"] = structs.replace(fused["free"], speaker_weights={})
        self._model = replace(force_vad_active(model), calibration=structs.replace(model.calibration, fused=fused))
        self._voiceprints = voiceprints
        self.speech = speech[: len(speech) // SAMPLE_RATE * SAMPLE_RATE]
        self.hop_count = len(self.speech) // HOP_SAMPLES

    def create_verifier(self, workload: Workload) -> Verifier:
        """Return a verifier for `workload`. The voiceprints are repeated to reach `workload.profile_count`."""
        candidates = cycle(voiceprint for voiceprint in self._voiceprints if workload.mode in voiceprint.modes)
        voiceprints = [replace(next(candidates), name=str(index)) for index in range(workload.profile_count)]
        return Verifier(self._model, voiceprints, workload.mode, llr_only=workload.llr_only)

    def measure_seconds_per_hop(self, workload: Workload) -> float:
        """Return the mean thread CPU time per 10 ms hop, in seconds."""
        verifier, blocks = self._prepare_workload(workload)
        start_time = time.thread_time()
        for block in blocks:
            verifier.feed(block)
        return (time.thread_time() - start_time) / self.hop_count

    def measure_call_durations(self, workload: Workload) -> Doubles:
        """Return the thread CPU time of each `Verifier.feed` call, in seconds."""
        verifier, blocks = self._prepare_workload(workload)
        timestamps = [time.thread_time()]
        for block in blocks:
            verifier.feed(block)
            timestamps.append(time.thread_time())
        return np.diff(timestamps)

    def _prepare_workload(self, workload: Workload) -> tuple[Verifier, list[Floats]]:
        verifier = self.create_verifier(workload)
        verifier.feed(self.speech[: _WARM_UP_SECONDS * SAMPLE_RATE])
        verifier.finish()
        return verifier, list(self.speech.reshape(-1, workload.block_hops * HOP_SAMPLES))


def create_demo_benchmark(model: Model, seconds: int) -> VerifierBenchmark:
    """Return a benchmark on the demo clips, which every installation has, repeated to a length of `seconds`."""
    voiceprints = [enroll(model, name, load_enrollment_takes(name)) for name in ENROLLED_SPEAKERS]
    speech = np.concatenate([read_audio(get_clip_path(trial.clip_name)) for trial in DEMO_TRIALS])
    return VerifierBenchmark(model, voiceprints, np.resize(speech, seconds * SAMPLE_RATE))
