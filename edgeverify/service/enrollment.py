"""Enrollment into the profile store, from recorded takes or from a microphone."""

from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import nullcontext
from datetime import datetime

from msgspec.structs import replace

from edgeverify.audio.files import encode_flac
from edgeverify.audio.stream import AudioStream, Discontinuity
from edgeverify.common.errors import AlreadyEnrolledError, EdgeVerifyError, UnsafeEnrollmentError
from edgeverify.common.text import normalize_name
from edgeverify.enrollment.capture import find_capture_fault
from edgeverify.enrollment.enroll import check_sample_rate
from edgeverify.enrollment.quality import collect_enrollment_warnings, find_outlier_take, inspect_take
from edgeverify.enrollment.session import EnrollmentSession
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.enrollment_events import TakePrompt
from edgeverify.schema.events import select_final_decision
from edgeverify.schema.modes import DEFAULT_MODE, MODE_CONFIGS, Mode
from edgeverify.schema.profiles import Profile, ProfileInfo, StoredTake
from edgeverify.schema.requests import (
    LIVE_TIMEOUT_SECONDS,
    EnrollmentEvent,
    EnrollmentRequest,
    EnrollmentResult,
    VerificationReady,
    VerificationRequest,
)
from edgeverify.schema.takes import MIN_TAKES, Take
from edgeverify.service.verification import AudioStreamFactory, VerificationService
from edgeverify.service.voiceprint_cache import VoiceprintCache, decode_takes
from edgeverify.service.warm_up import compile_kernels
from edgeverify.storage.profiles import FlacFiles, compute_flac_filename


class EnrollmentService:
    """Adds takes to the profiles of `cache`. `get_local_time` returns None if the clock is not trusted."""

    def __init__(
        self,
        cache: VoiceprintCache,
        verification_service: VerificationService,
        get_local_time: Callable[[], datetime | None],
    ) -> None:
        self._verification_service = verification_service
        self._cache = cache
        self._store = cache.store
        self._model = cache.model
        self._get_local_time = get_local_time

    def enroll_from_takes(
        self, request: EnrollmentRequest, takes: Sequence[Take], sources: Sequence[str]
    ) -> EnrollmentResult:
        """Store `takes`. `sources` holds a label for each take, for use in messages.

        A take without speech, or whose text differs from the others', is an error. Lesser problems are warnings.
        """
        retained_takes = self._read_retained_takes(request, {take.mode for take in takes})
        check_sample_rate(self._model, takes)  # a wrong rate would otherwise be reported as a lack of speech
        warnings = []
        for take, source in zip(takes, sources, strict=True):
            report = inspect_take(self._model, take)
            if not report.speech_seconds:
                raise EdgeVerifyError(f"{source}: no speech was found in it: omit it, or record it again")
            if report.problem:
                warnings.append(f"{source}: {report.problem}")
        self._check_text_consistency([*retained_takes, *takes], [None] * len(retained_takes) + [*sources])
        return self._save_takes(request, takes, sources, warnings)

    def enroll_from_microphone(
        self, request: EnrollmentRequest, open_microphone: AudioStreamFactory
    ) -> Generator[EnrollmentEvent, None, None]:
        """Yield the session's events, `EnrollmentResult`, then a trial `TakePrompt` and `Decision` for each mode."""
        modes = tuple(dict.fromkeys(request.modes)) or (DEFAULT_MODE,)
        # Also validates `request` against the store before anything is recorded.
        retained_takes = self._read_retained_takes(request, modes)
        compile_kernels(self._model)
        other_voiceprints = self._load_other_voiceprints(normalize_name(request.name))
        session = EnrollmentSession(self._model, modes, retained_takes, request.phrase_take_count, other_voiceprints)
        with open_microphone() as stream:
            blocks = iter(stream)
            yield session.get_prompt()
            while not session.is_complete:
                block = next(blocks, None)
                if block is None:
                    raise EdgeVerifyError("the audio ended before enrollment did, and nothing was stored: try again")
                if isinstance(block, Discontinuity):
                    yield from session.handle_discontinuity()
                else:
                    yield from session.feed_samples(block)
            result = self._save_takes(request, session.takes, [None] * len(session.takes), [])
            yield result
            if result.profile.problem:  # another mode is unsafe, so no trial can succeed
                return
            for number, mode in enumerate(modes, 1):
                prompt = TakePrompt(mode, take_number=number, take_count=len(modes), is_trial=True)
                yield from self._run_trial(request.name, prompt, blocks)

    def _run_trial(self, name: str, prompt: TakePrompt, stream: AudioStream) -> Iterator[EnrollmentEvent]:
        request = VerificationRequest(prompt.mode, name, max_seconds=LIVE_TIMEOUT_SECONDS)
        events = self._verification_service.verify_stream(
            request, lambda: nullcontext(stream), is_live=True, is_trial=True
        )
        ready_event = next(events)
        assert isinstance(ready_event, VerificationReady)
        yield replace(prompt, digits=ready_event.prompt or "")
        yield select_final_decision(events, is_live=True)

    def _check_text_consistency(self, takes: Sequence[Take], sources: Sequence[str | None]) -> None:
        """Raise if a take is an outlier among those of the same text. Stored takes (source None) are never reported."""
        indices_by_text = defaultdict(list)
        for index, take in enumerate(takes):
            if MODE_CONFIGS[take.mode].is_text_dependent:
                indices_by_text[take.mode, take.digit].append(index)
        for indices in indices_by_text.values():
            if len(indices) < MIN_TAKES:
                continue
            outlier_index = find_outlier_take(self._model, [takes[index] for index in indices])
            if outlier_index is not None and (source := sources[indices[outlier_index]]):
                raise EdgeVerifyError(f"{source}: its words differ from the other takes': record it again")

    def _read_retained_takes(self, request: EnrollmentRequest, modes: Collection[Mode]) -> Sequence[Take]:
        """Return the stored takes that remain. Raises if those of `modes` have a fault that new takes would mask."""
        takes = decode_takes(*self._read_retained_profile(request, modes))
        for mode in modes:
            if fault := find_capture_fault(self._model, [take for take in takes if take.mode == mode]):
                raise UnsafeEnrollmentError(f"the stored {mode} takes must be replaced, not added to, because {fault}")
        return takes

    def _read_retained_profile(self, request: EnrollmentRequest, modes: Collection[Mode]) -> tuple[Profile, FlacFiles]:
        """Return the stored or a new profile, without the takes that new takes of `modes` replace, and its audio."""
        name = normalize_name(request.name)
        if name not in self._store and request.on_existing != "add":
            self._store.check_capacity(name)
            return Profile(name=name, enabled=True, until=None, takes=()).apply_limits(request.limits), {}
        stored_profile = self._store.read_profile(name)
        enrolled_modes = [mode for mode in stored_profile.modes if mode in modes]
        if enrolled_modes and request.on_existing == "refuse":
            raise AlreadyEnrolledError(f"{name!r} is already enrolled in {enrolled_modes[0]} mode")
        takes = tuple(take for take in stored_profile.takes if request.on_existing == "add" or take.mode not in modes)
        profile = replace(stored_profile, takes=takes).apply_limits(request.limits)
        return profile, self._store.read_flac_files(profile)

    def _save_takes(
        self, request: EnrollmentRequest, takes: Sequence[Take], sources: Sequence[str | None], warnings: list[str]
    ) -> EnrollmentResult:
        new_takes = []
        new_files = {}
        for take in takes:
            flac_data = encode_flac(take.samples)
            filename = compute_flac_filename(flac_data)
            new_takes.append(StoredTake(filename, len(take.samples), take.mode, take.digit))
            new_files[filename] = flac_data
        with self._store.acquire_write_lock():
            profile, retained_files = self._read_retained_profile(request, {take.mode for take in takes})
            labels = dict(zip(new_takes, sources, strict=True))
            labels = {take: f"the stored {take.mode} takes" for take in profile.takes} | labels
            profile = replace(profile, takes=tuple(labels))
            profile.validate_size()
            voiceprint, problem = self._cache.enroll_profile(
                profile, {**retained_files, **new_files}, {take.mode for take in takes}, list(labels.values())
            )
        return EnrollmentResult(
            replace(ProfileInfo.from_profile(profile, self._get_local_time()), problem=problem),
            warnings + collect_enrollment_warnings(self._model, voiceprint, self._load_other_voiceprints(profile.name)),
        )

    def _load_other_voiceprints(self, name: str) -> list[Voiceprint]:
        voiceprints, _ = self._cache.load_all_voiceprints()
        return [voiceprint for voiceprint in voiceprints if voiceprint.name != name]
