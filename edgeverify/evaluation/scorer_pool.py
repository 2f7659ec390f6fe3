"""First-pass scorers that share one acoustic encoder, and are reused from one file to the next."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from edgeverify.acoustic.encoder import AcousticEncoder
from edgeverify.common.arrays import Floats
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.modes import Mode
from edgeverify.verification.first_pass import FirstPassScorer
from edgeverify.verification.hypotheses import HypothesisBatch


class Query(NamedTuple):
    """The trials of one file that have the same prompt."""

    profiles: list[str]  # in the order of `profile_index`
    prompt: str | None
    trial_indices: list[int]


class ScorerPool:
    """Keeps the scorers of the last file, so consecutive files should have the same profiles."""

    def __init__(self, model: Model, mode: Mode, voiceprints: Mapping[str, Voiceprint], llr_only: bool) -> None:
        self._model = model
        self._mode = mode
        self._voiceprints = voiceprints
        self._llr_only = llr_only
        self._encoder = AcousticEncoder(model, mode, use_speaker_networks=not llr_only)
        self._scorers: list[tuple[Query, FirstPassScorer]] = []

    def score_clip(self, samples: Floats, queries: Sequence[Query]) -> Iterator[tuple[Query, list[HypothesisBatch]]]:
        """Yield each of `queries` with its batches for the recording `samples`, in no particular order."""
        self._scorers = [(query, self._acquire_scorer(query)) for query in queries]
        for latency_steps in {scorer.latency_steps for _, scorer in self._scorers}:
            group, scorers = zip(
                *(item for item in self._scorers if item[1].latency_steps == latency_steps), strict=True
            )
            yield from zip(group, scorers[0].score_clip_jointly(samples, scorers), strict=True)

    def _acquire_scorer(self, query: Query) -> FirstPassScorer:
        """Remove and return a pooled scorer for the profiles of `query`, or create one."""
        for index, (last_query, scorer) in enumerate(self._scorers):
            if last_query.profiles == query.profiles:
                del self._scorers[index]
                scorer.set_prompt(query.prompt)
                return scorer
        voiceprints = [self._voiceprints[name] for name in query.profiles]
        return FirstPassScorer(
            self._model, voiceprints, self._mode, query.prompt, self._llr_only, encoder=self._encoder
        )
