"""Handles the requests of the control socket. No request can actuate the lock."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edgeverify.audio.stream import AudioStream, Discontinuity
from edgeverify.common.arrays import Floats
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.text import normalize_name
from edgeverify.daemon.access_list import AccessList
from edgeverify.daemon.audio_fanout import AudioFanout, AudioSubscription
from edgeverify.daemon.controller import ECHO_HANGOVER_SECONDS, DoorController
from edgeverify.daemon.loudspeaker import Loudspeaker
from edgeverify.daemon.pause import PauseControl
from edgeverify.door.messages import DoorEvent, LockoutCleared
from edgeverify.ipc import messages
from edgeverify.ipc.channel import Channel
from edgeverify.schema.enrollment_events import TakePrompt, TakeRejected
from edgeverify.schema.modes import DEFAULT_MODE, Mode
from edgeverify.schema.profiles import ProfileInfo, ProfileList
from edgeverify.schema.requests import EnrollmentRequest, EnrollmentResult, VerificationRequest
from edgeverify.schema.status import Status
from edgeverify.schema.takes import Take
from edgeverify.service.local import LocalSpeakerService
from edgeverify.storage.history_files import read_history

HEARTBEAT_INTERVAL_SECONDS = 1.0  # between liveness checks of a client that uses the microphone
EXCLUSIVE_CLIENT_TIMEOUT_SECONDS = 3.0  # short, because the door is suspended during an exclusive lease
CLIENT_TIMEOUT_SECONDS = 600.0  # for other clients, whose output may be blocked by a pager or pipe


class RequestHandler:
    """Runs each request with a `LocalSpeakerService`, on the thread of the request's connection."""

    def __init__(
        self,
        state_directory: Path,
        access_list: AccessList,
        controller: DoorController,
        audio_fanout: AudioFanout,
        loudspeaker: Loudspeaker | None,
        pause: PauseControl,
        get_status: Callable[[], Status],
    ) -> None:
        self._state_directory = state_directory
        self._access_list = access_list
        self._controller = controller
        self._audio_fanout = audio_fanout
        self._loudspeaker = loudspeaker
        self._pause = pause
        self._get_status = get_status

    def handle_request(self, request: messages.Request, channel: Channel) -> object:
        """Execute `request`, send its events on `channel`, and return its result."""
        service = self._create_service()
        match request:
            case messages.GetStatus():
                return self._get_status()
            case messages.SetPaused(is_paused):
                try:
                    self._pause.set_requested(is_paused)
                finally:
                    self._controller.update_restrictions()
                return self._get_status()
            case messages.GetHistory():
                return read_history(self._state_directory)
            case messages.MonitorDoor():
                self._monitor_door(channel)
            case messages.ListProfiles(allow_unchecked):
                profile_list = service.list_profiles(allow_unchecked)
                profiles = [self._annotate_profile(profile) for profile in profile_list.profiles]
                return ProfileList(profiles, profile_list.problems, is_from_daemon=True)
            case messages.ClearLockout(name):
                self._clear_lockout(name and normalize_name(name))
            case messages.RemoveProfile(name):
                service.remove_profile(name)
                self._apply_change(name, "removed")
            case messages.SetProfileEnabled(name, enabled, limits):
                profile = service.set_profile_enabled(name, enabled, limits)
                self._apply_change(name, "enabled" if enabled else "disabled")
                return self._annotate_profile(profile)
            case messages.EnrollFromTakes(enrollment, serialized_takes):
                takes = [Take(_decode_samples(take.samples), take.mode, take.digit) for take in serialized_takes]
                sources = [take.source for take in serialized_takes]
                return self._apply_enrollment(service.enroll_from_takes(enrollment, takes, sources))
            case messages.EnrollFromMicrophone(enrollment):
                self._enroll_from_microphone(enrollment, channel)
            case messages.VerifyAudio(verification, is_recording):
                self._verify_audio(verification, is_recording, channel)
        return None

    def _clear_lockout(self, name: str | None) -> None:
        if name is not None:
            self._access_list.store.read_profile(name)  # raises for an unknown name
        self._controller.publish_event(DoorEvent("changed", name, "lockout-cleared"))
        self._controller.handle_input(LockoutCleared(name))

    def _monitor_door(self, channel: Channel) -> None:
        """Send events until the client disconnects. Each audio block produces one, so no heartbeat is needed."""
        channel.connection.settimeout(CLIENT_TIMEOUT_SECONDS)
        with self._controller.monitor.open_subscription() as subscription:
            while True:
                channel.send_message(subscription.events.get())

    def _verify_audio(self, request: VerificationRequest, is_recording: bool, channel: Channel) -> None:
        request = replace(request, mode=request.mode or self._select_default_mode())
        is_exclusive = not is_recording and not request.is_monitoring
        channel.connection.settimeout(EXCLUSIVE_CLIENT_TIMEOUT_SECONDS if is_exclusive else CLIENT_TIMEOUT_SECONDS)
        with contextlib.ExitStack() as stack:
            if is_recording:
                events = self._create_service().verify_audio(request, _receive_recording(channel))
            else:
                subscription = stack.enter_context(self._audio_fanout.open_subscription(is_exclusive))
                events = self._create_service(_stream_microphone(subscription, channel)).verify_audio(request)
            for event in events:
                channel.send_message(event)

    def _select_default_mode(self) -> Mode:
        """Return `DEFAULT_MODE` if any profile is enrolled in it, and otherwise the door's first required mode."""
        profiles, _ = self._access_list.store.read_all_profiles()
        if any(DEFAULT_MODE in profile.modes for profile in profiles):
            return DEFAULT_MODE
        return self._access_list.required_modes[0]

    def _enroll_from_microphone(self, request: EnrollmentRequest, channel: Channel) -> None:
        channel.connection.settimeout(EXCLUSIVE_CLIENT_TIMEOUT_SECONDS)
        request = replace(request, modes=request.modes or self._select_enrollment_modes(request))
        with self._audio_fanout.open_subscription(is_exclusive=True) as subscription:
            service = self._create_service(_stream_microphone(subscription, channel))
            for event in service.enroll_from_microphone(request):
                if self._loudspeaker and isinstance(event, TakePrompt | TakeRejected):
                    # Playback ends before the client gets the event, so that the user does not speak over it.
                    self._loudspeaker.speak_instruction(event).result()
                    time.sleep(ECHO_HANGOVER_SECONDS)
                    subscription.discard_blocks()
                channel.send_message(self._apply_enrollment(event) if isinstance(event, EnrollmentResult) else event)

    def _select_enrollment_modes(self, request: EnrollmentRequest) -> tuple[Mode, ...]:
        """Return the required modes that the profile lacks, or all of them if it lacks none or takes are updated."""
        store = self._access_list.store
        required_modes = self._access_list.required_modes
        if request.on_existing != "refuse" or request.name not in store:
            return required_modes
        enrolled_modes = store.read_profile(request.name).modes
        return tuple(mode for mode in required_modes if mode not in enrolled_modes) or required_modes

    def _apply_enrollment(self, result: EnrollmentResult) -> EnrollmentResult:
        self._apply_change(result.profile.name, "enrolled")
        return replace(result, profile=self._annotate_profile(result.profile))

    def _apply_change(self, name: str, reason: str) -> None:
        """Reload the access list, so that the change is in effect before the client gets its reply."""
        self._access_list.reload_profiles(self._controller)
        self._controller.publish_event(DoorEvent("changed", normalize_name(name), reason))

    def _annotate_profile(self, profile: ProfileInfo) -> ProfileInfo:
        return replace(profile, problem=profile.problem or self._access_list.get_denial_reason(profile))

    def _create_service(self, microphone_stream: AudioStream = ()) -> LocalSpeakerService:
        return LocalSpeakerService(
            self._state_directory,
            self._access_list.voiceprint_cache.model,
            lambda: contextlib.nullcontext(microphone_stream),
            self._access_list.get_local_time,
            self._access_list.replay_history,
        )


def _stream_microphone(subscription: AudioSubscription, channel: Channel) -> Iterator[Floats | Discontinuity]:
    while True:
        _request_audio(channel)  # a heartbeat: raises if the client has disconnected or stalled
        next_heartbeat_time = time.monotonic() + HEARTBEAT_INTERVAL_SECONDS
        while time.monotonic() < next_heartbeat_time:
            yield subscription.read_block()


def _receive_recording(channel: Channel) -> Iterator[Floats]:
    while (data := _request_audio(channel)) is not None:
        yield _decode_samples(data)


def _request_audio(channel: Channel) -> bytes | None:
    channel.send_message(messages.AudioRequest())
    block: messages.AudioBlock = channel.receive_message(messages.AudioBlock)
    return block.samples


def _decode_samples(data: bytes) -> Floats:
    samples = np.frombuffer(data, np.float32).copy()
    if not np.isfinite(samples).all():
        raise EdgeVerifyError("the audio contains NaN or infinite samples: record it again")
    return samples
