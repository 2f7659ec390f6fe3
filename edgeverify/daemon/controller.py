"""Connects the door state machine to a verifier and executes its actions. All I/O goes through `DoorCallbacks`."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from edgeverify.audio.levels import compute_level_dbfs
from edgeverify.audio.stream import Discontinuity
from edgeverify.common.arrays import Floats
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.daemon.monitor import DoorMonitor
from edgeverify.door.machine import WAKE_MODE, DoorStateMachine
from edgeverify.door.messages import (
    AccessListChanged,
    ActionFailed,
    DoorAction,
    DoorEvent,
    DoorInput,
    PlaybackFinished,
    PlaySound,
    RestrictionsChanged,
    SaveLockout,
    Tick,
    Unlock,
    VerifierConfig,
)
from edgeverify.model.calibration import MAX_FALSE_ACCEPT_RATE
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.events import Decision, Progress
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.schema.monitor import DoorSnapshot
from edgeverify.schema.status import LockoutSnapshot
from edgeverify.verification.replay_history import ReplayHistory
from edgeverify.verification.verifier import Verifier

ECHO_HANGOVER_SECONDS = 0.2  # audio discarded after playback ends, to cover latency and reverberation
# Free speech continues after its accept, and a recording of the remainder would also be accepted.
TRAILING_SPEECH_SECONDS = 3.0


class UnlockError(EdgeVerifyError):
    """The lock was not opened, but the daemon can continue."""


@dataclass(frozen=True)
class DoorCallbacks:
    """The controller's I/O, which tests and simulations replace."""

    get_time: Callable[[], float]  # monotonic seconds
    unlock: Callable[[float], None]  # takes the end time of the pulse; may raise UnlockError
    play_sound: Callable[[PlaySound], Future[None]] | None  # None if there is no loudspeaker
    save_lockout: Callable[[LockoutSnapshot], None]  # raises OSError on failure
    publish_event: Callable[[DoorEvent], None]
    have_profiles_changed: Callable[[], bool]  # since the last `set_voiceprints`
    save_replay_history: Callable[[], None]  # raises EdgeVerifyError on failure
    read_restrictions: Callable[[], RestrictionsChanged] = RestrictionsChanged  # called before each decision


class DoorController:
    """All methods are thread-safe. Hold `mutex` while reading `door` or `faults`."""

    def __init__(
        self,
        door: DoorStateMachine,
        model: Model,
        llr_only: bool,
        replay_history: ReplayHistory,
        callbacks: DoorCallbacks,
    ) -> None:
        self.door = door
        self.faults: dict[str, str] = {}
        self.mutex = threading.RLock()
        self.monitor = DoorMonitor()
        self.publish_event = callbacks.publish_event
        self._model = model
        self._llr_only = llr_only
        self._replay_history = replay_history
        self._trailing_speech: tuple[str, list[Floats]] | None = None  # the accepted profile, and the blocks since
        self._callbacks = callbacks
        self._voiceprints: Sequence[Voiceprint] = ()
        self._verifier_config: VerifierConfig | None = None
        self._verifier: Verifier | None = None
        self._reports_progress = False  # whether `_verifier` does
        self._playback: Future[None] | None = None
        self._remaining_hangover_seconds = 0.0

    @property
    def is_inactive(self) -> bool:
        """Whether the state machine is idle and the verifier has no attempt in progress."""
        with self.mutex:
            return self.door.is_idle and not (self._verifier and self._verifier.in_attempt)

    def set_voiceprints(self, voiceprints: Sequence[Voiceprint]) -> None:
        """Replace the voiceprints that the door scores. This aborts any attempt in progress."""
        with self.mutex:
            self._voiceprints = voiceprints
            self.handle_input(AccessListChanged(frozenset(voiceprint.name for voiceprint in voiceprints)))
            self.update_restrictions()

    def update_restrictions(self) -> None:
        """Apply any change to the pause or to the barred profiles, which depend on the time."""
        with self.mutex:
            if (restrictions := self._callbacks.read_restrictions()) != self.door.restrictions:
                self.handle_input(restrictions)

    def process_audio(self, block: Floats | Discontinuity) -> None:
        """Verify `block`, mono samples at `SAMPLE_RATE`, and pass each decision to the state machine."""
        with self.mutex:
            self.handle_input(Tick())
            self._record_trailing_speech(block)
            verifier = None if self._apply_echo_gate(block) else self._prepare_verifier()
            if self.monitor.has_subscriptions:
                self._report_block(block, has_progress=verifier is not None and self._reports_progress)
            if not verifier:
                return
            for event in verifier.interrupt() if isinstance(block, Discontinuity) else verifier.feed(block):
                if not isinstance(event, Decision):
                    self.monitor.publish_event(event)
                elif self._verifier is verifier:
                    self._handle_decision(event)

    def check_utterance(self, name: str, mode: Mode, samples: Floats, is_accepted: bool) -> bool:
        """Implement `ReplayDetector` for the door's verifiers."""
        # Passphrases are not counted during a lockout. Storing them all would let an impostor evict the history.
        is_uncounted = self.door.state == "listening" and name in self.door.locked_out_names
        if is_uncounted and not (is_accepted and mode == self.door.policy.mode):
            return self._replay_history.is_replay(name, mode, samples)
        return self._replay_history.check_utterance(name, mode, samples, is_accepted)

    def handle_input(self, event: DoorInput) -> bool:
        """Pass `event` to the state machine, execute the resulting actions, and return whether there were any."""
        with self.mutex:
            actions = self.door.handle_input(event, self._callbacks.get_time())
            for action in actions:
                if not self._execute_action(action):
                    self.handle_input(ActionFailed())
                    break
            if self.door.verifier_config is not self._verifier_config:
                self._replace_verifier(self.door.verifier_config)
            return bool(actions)

    def save_lockout(self) -> bool:
        """Persist the lockout snapshot, update the `disk` fault, and return whether the write succeeded."""
        with self.mutex:
            try:
                self._callbacks.save_lockout(self.door.lockout.create_snapshot(self._callbacks.get_time()))
            except OSError as error:
                self.set_fault(
                    "disk", f"cannot store the lockout ({error.strerror}), so the door stays locked: free disk space"
                )
                return False
            self.set_fault("disk", None)
            return True

    def set_fault(self, component: str, message: str | None) -> None:
        """Set the fault of `component`, or clear it if `message` is None. Only a change publishes an event."""
        with self.mutex:
            if message == self.faults.get(component):
                return
            if message:
                self.faults[component] = message
                self.publish_event(DoorEvent("fault", reason=message))
            elif self.faults.pop(component, None):
                self.publish_event(DoorEvent("recovered", reason=component))

    def _execute_action(self, action: DoorAction) -> bool:
        """Return False if `action` failed, so that the actions after it must be dropped."""
        match action:
            case SaveLockout():
                return self.save_lockout() and self._save_replay_history()
            case Unlock(until):
                try:
                    self._callbacks.unlock(until)
                except UnlockError as error:
                    self.publish_event(DoorEvent("fault", reason=f"cannot unlock: {error}"))
                    return False
            case PlaySound() if self._callbacks.play_sound:
                self._playback = self._callbacks.play_sound(action)
            case PlaySound():
                self.handle_input(PlaybackFinished())
            case DoorEvent():
                self.publish_event(action)
        return True

    def _handle_decision(self, decision: Decision) -> None:
        self.update_restrictions()  # a window may have ended, or a pause begun, since the last poll
        # An accept is discarded if the store changed, since its profile may have been removed.
        is_stale = decision.accepted and self._callbacks.have_profiles_changed()
        has_effect = self.handle_input(AccessListChanged(self.door.names) if is_stale else decision)
        if not (has_effect or decision.accepted):
            self.monitor.publish_event(decision)
        self._save_replay_history()
        if decision.name and not MODE_CONFIGS[self.door.policy.mode].is_text_dependent:
            self._trailing_speech = (decision.name, [])

    def _report_block(self, block: Floats | Discontinuity, has_progress: bool) -> None:
        """Send the door's state to the monitor, and the level of `block` unless the verifier does."""
        door = self.door
        mode = WAKE_MODE if door.state == "listening" else door.policy.mode
        self.monitor.publish_event(DoorSnapshot(door.state, mode, door.prompt, door.is_paused))
        if not isinstance(block, Discontinuity) and len(block):
            self.monitor.stream_seconds += len(block) / SAMPLE_RATE
            if not has_progress:
                self.monitor.publish_event(Progress(0.0, compute_level_dbfs(block), False, 1.0, -1.0))

    def _save_replay_history(self) -> bool:
        """Persist new fingerprints, update the `replay-storage` fault, and return whether the write succeeded."""
        try:
            self._callbacks.save_replay_history()
        except EdgeVerifyError as error:
            self.set_fault("replay-storage", f"the door stays locked: {error}")
            return False
        self.set_fault("replay-storage", None)
        return True

    def _record_trailing_speech(self, block: Floats | Discontinuity) -> None:
        if self._trailing_speech is None or isinstance(block, Discontinuity):
            return
        name, blocks = self._trailing_speech
        blocks.append(block)
        sample_count = round(TRAILING_SPEECH_SECONDS * SAMPLE_RATE)
        if sum(map(len, blocks)) >= sample_count:
            self._trailing_speech = None
            self._replay_history.add_utterance(name, self.door.policy.mode, np.concatenate(blocks)[:sample_count])
            self._save_replay_history()

    def _apply_echo_gate(self, block: Floats | Discontinuity) -> bool:
        """Advance the playback and hangover state, and return whether `block` may contain loudspeaker output."""
        if playback := self._playback:
            if playback.done():
                error = playback.exception()
                self._playback = None
                self._remaining_hangover_seconds = ECHO_HANGOVER_SECONDS
                self.set_fault("loudspeaker", str(error) if error else None)
                self.handle_input(PlaybackFinished(succeeded=not error))
            return True
        if self._remaining_hangover_seconds > 0 and not isinstance(block, Discontinuity):
            self._remaining_hangover_seconds -= len(block) / SAMPLE_RATE
            return True
        return False

    def _prepare_verifier(self) -> Verifier | None:
        """Return the current verifier. `Progress` costs CPU time, so an idle one reports it only while monitored."""
        if self._reports_progress != self.monitor.has_subscriptions and self.is_inactive:
            self._replace_verifier(self._verifier_config)
        return self._verifier

    def _replace_verifier(self, config: VerifierConfig | None) -> None:
        self._verifier_config = config
        self._verifier = None
        self._reports_progress = self.monitor.has_subscriptions
        if config:
            self._verifier = Verifier(
                self._model,
                [voiceprint for voiceprint in self._voiceprints if voiceprint.name in config.names],
                config.mode,
                prompt=config.prompt,
                false_accept_rate=self._scale_false_accept_rate(config),
                llr_only=self._llr_only,
                progress=self._reports_progress,
                previous_scores=config.previous_scores,
                replay_history=self,
            )

    def _scale_false_accept_rate(self, config: VerifierConfig) -> float | None:
        """Return the rate at which the authorized profiles have the threshold that they would have on their own.

        A verifier divides its rate among all of its profiles, but a false accept as a barred one opens nothing.
        """
        if not config.barred_names:
            return config.false_accept_rate
        rate = config.false_accept_rate or self._model.get_mode_calibration(config.mode, self._llr_only).default_rate
        authorized_count = max(len(config.names - config.barred_names), 1)
        return min(rate * len(config.names) / authorized_count, MAX_FALSE_ACCEPT_RATE)
