"""Keyword spotting: nominates a hypothesis wherever a passphrase or the prompted digits end in the stream.

Each profile has one keyword template: its passphrase, or its prompted digits concatenated. In challenge mode, its ten
digit templates follow that one in the trellis, for the digit loop.
"""

from collections.abc import Sequence

import numpy as np

from edgeverify.acoustic.encoder import MAX_STEP_POWER, MIN_STEP_POWER, STEP_POWER, AcousticEncoder
from edgeverify.acoustic.viterbi import (
    RING_STEPS,
    UNREACHABLE_SCORE,
    TemplateMatcher,
    advance_trellis,
    compute_similarities,
)
from edgeverify.common.arrays import Ints
from edgeverify.features.energy_gate import apply_energy_gate, compute_gate_threshold
from edgeverify.kernels.jit import inline_kernel, kernel
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.voiceprint import SpeakerModel
from edgeverify.schema.prompts import DIGITS, PROMPT_DIGITS, is_near_counting_sequence
from edgeverify.verification.aligned_similarity import AlignedSimilarityScorer, measure_aligned_similarity
from edgeverify.verification.digit_loop import (
    advance_digit_loop,
    count_decoded_digits,
    create_digit_loops,
    measure_digit_sequence,
)
from edgeverify.verification.hypotheses import (
    NO_HYPOTHESES,
    Hypotheses,
    Hypothesis,
    copy_hypotheses,
    create_hypotheses,
    create_initial_hypotheses,
)
from edgeverify.verification.text_similarity import measure_text_similarity

f32 = np.float32
# A keyword has ended when the score of its last state has not risen by _MIN_SCORE_RISE for the confirmation delay.
_CONFIRMATION_STEPS = 3
_COUNTING_CONFIRMATION_STEPS = 40  # for a prompt that resembles counting: long enough to decode further digits
_MIN_SCORE_RISE = f32(0.3)  # reverberation adds less than this
_NETWORK_HANGOVER_STEPS = 7  # the networks' outputs still represent a word for this long after it
_ONSET_STATE_COUNT = 4  # self-loops in these states of a passphrase earn no score, since any speech may precede it
_SPAN_MARGIN_STEPS = 2  # extends the aligned path at each end, for the speaker measurements
_NOISE_TO_MIN_POWER_RATIO = f32(2)  # the minimum step power of noise is about half its typical value
_REDECODE_THRESHOLD_RATIO = 2  # decoding restarts when the energy gate's threshold has grown by this factor


class KeywordSpotter(KernelStruct):
    """Aligns the output of `encoder`, at most `block_steps` steps at a time, with each profile's keyword.

    The keyword is the passphrase if `prompt` is None. With a prompt, an attempt must be shorter than `RING_STEPS`.
    """

    def __init__(
        self, encoder: AcousticEncoder, speaker_models: Sequence[SpeakerModel], prompt: str | None, block_steps: int
    ) -> None:
        if encoder.step_feature_extractor is None:
            raise ValueError("encoder has no step feature extractor: create it for a text-dependent mode")
        profile_count = len(speaker_models)
        templates = [template for speaker_model in speaker_models for template in speaker_model.templates]
        states = [template.states for template in templates]
        if not encoder.embedding_extractors:
            states = [template_states.drop_speaker_features() for template_states in states]
        sequences = None
        if prompt is not None:  # the trellis is allocated for the longest keywords that any prompt can have
            lengths = np.reshape([template_states.step_count for template_states in states], (profile_count, -1))
            sequences = _list_digit_sequences([[digit] * PROMPT_DIGITS for digit in lengths.argmax(axis=1).tolist()])
        self.matcher = TemplateMatcher(states, sequences)
        self.aligned_scorer = AlignedSimilarityScorer(encoder, templates)
        self.extractor = encoder.step_feature_extractor
        self.statistics = encoder.statistics

        self.has_prompt = np.bool_(prompt is not None)
        self.digit_loops = create_digit_loops(profile_count if prompt else 0)
        self.decoded_gate_threshold = np.zeros(1, f32)  # the threshold when decoding last restarted from step 0
        self.confirmation_steps = np.array([_CONFIRMATION_STEPS], np.int64)

        # For the last state of each keyword: its maximum score, and its last rise of more than _MIN_SCORE_RISE.
        self.peak_scores = np.zeros(profile_count, f32)
        self.peak_steps = np.zeros(profile_count, np.int64)
        self.rise_scores = np.zeros(profile_count, f32)
        self.rise_steps = np.zeros(profile_count, np.int64)

        self.initial_hypotheses = create_initial_hypotheses(speaker_models)
        self.hypothesis_buffer = create_hypotheses(block_steps * profile_count)
        if prompt is not None:
            self.set_prompt(prompt)

    @property
    def latency_steps(self) -> int:
        """The steps of silence after a keyword that its hypothesis requires."""
        return int(self.confirmation_steps[0]) + _NETWORK_HANGOVER_STEPS

    def set_prompt(self, prompt: str) -> None:
        """Replace the prompt with which this spotter was created, between attempts."""
        self.matcher.set_sequences(_list_digit_sequences([list(map(int, prompt))] * len(self.digit_loops)))
        is_near_counting = is_near_counting_sequence(prompt)
        self.confirmation_steps[0] = _COUNTING_CONFIRMATION_STEPS if is_near_counting else _CONFIRMATION_STEPS

    def reset(self) -> None:
        """Start a new attempt."""
        _reset_paths(self)
        self.decoded_gate_threshold.fill(0)

    def nominate_hypotheses(self, first_step: int, end_step: int) -> Hypotheses:
        """Return a hypothesis, with its text fields set, for each keyword that ended in the encoder's last block."""
        count = _spot_keywords(self, first_step, end_step)
        return copy_hypotheses(self.hypothesis_buffer[:count]) if count else NO_HYPOTHESES

    def count_digits(self, last_step: int) -> int:
        """Return the most digits that any profile's digit loop decoded up to `last_step`; 0 without a prompt."""
        return max((count_decoded_digits(loop, last_step) for loop in self.digit_loops), default=0)


def _list_digit_sequences(keywords: Sequence[Sequence[int]]) -> list[list[int]]:
    """Return the template indices of each profile's digits in `keywords`, each followed by its ten single digits."""
    return [
        [profile_index * len(DIGITS) + digit for digit in digits]
        for profile_index, keyword in enumerate(keywords)
        for digits in (keyword, *([digit] for digit in DIGITS))
    ]


@kernel
def _reset_paths(spotter: KeywordSpotter) -> None:
    spotter.matcher.trellis.scores[:] = UNREACHABLE_SCORE
    spotter.peak_scores[:] = 0
    spotter.peak_steps[:] = 0
    spotter.rise_scores[:] = 0
    spotter.rise_steps[:] = 0


@inline_kernel
def _gate_background_speech(spotter: KeywordSpotter, step: int) -> int:
    """Mark low-power steps up to `step` as silence, and return the first step to decode.

    The threshold depends on the peak power, which is known only once the answer starts. Decoding then restarts at 0.
    """
    row = spotter.statistics[step + 1]
    threshold = compute_gate_threshold(_NOISE_TO_MIN_POWER_RATIO * row[MIN_STEP_POWER], row[MAX_STEP_POWER])
    first_step = step
    if threshold > _REDECODE_THRESHOLD_RATIO * spotter.decoded_gate_threshold[0]:
        first_step = 0
        spotter.decoded_gate_threshold[0] = threshold
        _reset_paths(spotter)
    step_powers = spotter.statistics[1 : step + 2, STEP_POWER]
    apply_energy_gate(step_powers, threshold, first_step, 0, spotter.matcher.trellis.silence_probability)
    return first_step


@inline_kernel
def _advance_profile(spotter: KeywordSpotter, profile_index: int, state_offsets: Ints, step: int) -> bool:
    """Extend one profile's paths by `step`, and return whether the end of its keyword is confirmed at that step."""
    trellis = spotter.matcher.trellis
    onset_state_count = 0 if spotter.has_prompt else _ONSET_STATE_COUNT
    advance_trellis(trellis, state_offsets[0], state_offsets[1], step, f32(0), onset_state_count)
    if spotter.has_prompt:
        advance_digit_loop(trellis, state_offsets[1:], spotter.digit_loops[profile_index], step)

    last_state = state_offsets[1] - 1
    score = trellis.scores[last_state]
    is_new_utterance = (
        step - spotter.rise_steps[profile_index] > spotter.confirmation_steps[0]
        and score > 0
        and trellis.start_steps[last_state] > spotter.peak_steps[profile_index]
    )
    if is_new_utterance or score > spotter.peak_scores[profile_index]:
        spotter.peak_scores[profile_index] = score
        spotter.peak_steps[profile_index] = step
    if is_new_utterance or score > spotter.rise_scores[profile_index] + _MIN_SCORE_RISE:
        spotter.rise_scores[profile_index] = score
        spotter.rise_steps[profile_index] = step
    steps_since_rise = step - spotter.rise_steps[profile_index]
    return bool(steps_since_rise == spotter.confirmation_steps[0] and spotter.rise_scores[profile_index] > 0)


@inline_kernel
def _measure_keyword(spotter: KeywordSpotter, state_offsets: Ints, step: int, hypothesis: Hypothesis) -> None:
    profile_index = hypothesis["profile_index"]
    last_step = spotter.peak_steps[profile_index]
    hypothesis["step"] = step
    start_step = measure_text_similarity(spotter.matcher, state_offsets[0], state_offsets[1], last_step, hypothesis)
    hypothesis["first_step"] = max(0, start_step - _SPAN_MARGIN_STEPS)
    hypothesis["end_step"] = min(last_step + _SPAN_MARGIN_STEPS, step + 1)
    measure_aligned_similarity(spotter.aligned_scorer, spotter.matcher, start_step, last_step, hypothesis)
    if spotter.has_prompt:
        path_score = spotter.peak_scores[profile_index]
        measure_digit_sequence(spotter.digit_loops[profile_index], start_step, path_score, hypothesis)


@kernel
def _spot_keywords(spotter: KeywordSpotter, first_step: int, end_step: int) -> int:
    if spotter.has_prompt and end_step >= RING_STEPS:
        raise ValueError("an attempt with a prompt must be shorter than RING_STEPS")
    matcher = spotter.matcher
    extractor = spotter.extractor
    profile_count = len(spotter.initial_hypotheses)
    templates_per_profile = (len(matcher.state_offsets) - 1) // profile_count
    silence_probability = extractor.silence_probability[: end_step - first_step]
    compute_similarities(matcher, extractor.phonetic, extractor.speaker, silence_probability, first_step)
    count = 0
    for step in range(first_step, end_step):
        first_decoded_step = _gate_background_speech(spotter, step) if spotter.has_prompt else step
        for decoded_step in range(first_decoded_step, step + 1):
            for profile_index in range(profile_count):
                first_template = profile_index * templates_per_profile
                state_offsets = matcher.state_offsets[first_template : first_template + templates_per_profile + 1]
                if _advance_profile(spotter, profile_index, state_offsets, decoded_step) and decoded_step == step:
                    spotter.hypothesis_buffer[count] = spotter.initial_hypotheses[profile_index]
                    _measure_keyword(spotter, state_offsets, step, spotter.hypothesis_buffer[count])
                    count += 1
    return count
