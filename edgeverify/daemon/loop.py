"""The daemon's main loop, which reads the microphone and drives the controller and the outputs."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from edgeverify.audio.microphone import MAX_BACKLOG_SECONDS, Microphone
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.event_log import log_event
from edgeverify.common.memory import release_free_memory
from edgeverify.daemon.access_list import AccessList
from edgeverify.daemon.audio_fanout import AudioFanout
from edgeverify.daemon.config import DaemonConfig
from edgeverify.daemon.controller import DoorCallbacks, DoorController
from edgeverify.daemon.history import create_history_entry
from edgeverify.daemon.inference import WAIT_INTERVAL_SECONDS, InferenceWorker
from edgeverify.daemon.loudspeaker import Loudspeaker
from edgeverify.daemon.mqtt import MqttPublisher, RetainedState
from edgeverify.daemon.notify import SystemdNotifier
from edgeverify.daemon.pause import PauseControl
from edgeverify.daemon.request_handler import RequestHandler
from edgeverify.daemon.smart_lock import SmartLock
from edgeverify.door.lockout import MAX_WAIT_SECONDS, Lockout
from edgeverify.door.machine import DoorStateMachine
from edgeverify.door.messages import ButtonPressed, DoorEvent, RestrictionsChanged
from edgeverify.hardware.clock import get_trusted_time
from edgeverify.hardware.gpio import open_button, open_output
from edgeverify.hardware.lock import LockActuator
from edgeverify.ipc.server import ControlServer
from edgeverify.model.model import Model
from edgeverify.schema.history import HistoryEntry
from edgeverify.schema.monitor import DoorVerdict
from edgeverify.schema.status import LockoutSnapshot, LockoutStatus, Status
from edgeverify.service.voiceprint_cache import VoiceprintCache
from edgeverify.service.warm_up import compile_kernels
from edgeverify.storage.history_files import append_history_entry
from edgeverify.storage.lockout_file import LOCKOUT_FILE, load_lockout_snapshot, save_lockout_snapshot
from edgeverify.storage.model_paths import resolve_model
from edgeverify.storage.profiles import ProfileStore

SILENCE_TIMEOUT_SECONDS = 10.0  # digital silence for longer is a microphone fault
STORE_POLL_INTERVAL_SECONDS = 1.0
# A wakeup costs more CPU than a block of silence. No decision comes this soon after speech onset, so none is delayed.
IDLE_POLL_INTERVAL_SECONDS = 0.16


class Daemon:
    """Owns the microphone, the button, the LED and the control socket.

    `actuator` is None with a smart lock, and `publisher` is None without MQTT.
    """

    def __init__(
        self,
        config: DaemonConfig,
        state_directory: Path,
        model: Model,
        actuator: LockActuator | None,
        pause: PauseControl,
        publisher: MqttPublisher | None,
        generate_prompt: Callable[[], str],
    ) -> None:
        if model.second_pass:
            model = replace(model, second_pass=InferenceWorker(model.second_pass, self._handle_inference_wait))
        self._config = config
        self._state_directory = state_directory
        self._model = model
        self._resolved_model = resolve_model(config.door.model, state_directory)
        self._notifier = SystemdNotifier()
        self._status_during_inference: Status | None = None
        self._actuator = actuator
        self._smart_lock = SmartLock(config.smart_lock, publisher) if config.smart_lock and publisher else None
        lock = actuator or self._smart_lock
        assert lock is not None
        self._publisher = publisher
        self._start_time = time.monotonic()
        self._button = open_button(config.button) if config.button else None
        self._led = open_output(config.led, "led") if config.led else None
        self._is_led_active = False
        self._microphone = Microphone(config.microphone.device, config.microphone.channel, SILENCE_TIMEOUT_SECONDS)
        voiceprint_cache = VoiceprintCache(ProfileStore(state_directory), model)
        self._access_list = AccessList(voiceprint_cache, config.policy.required_modes, get_trusted_time)
        loudspeaker = Loudspeaker(config.loudspeaker) if config.loudspeaker else None
        callbacks = DoorCallbacks(
            get_time=time.monotonic,
            unlock=lock.unlock,
            play_sound=loudspeaker.play_sound if loudspeaker else None,
            save_lockout=partial(save_lockout_snapshot, state_directory),
            publish_event=self._publish_event,
            have_profiles_changed=self._access_list.is_stale,
            save_replay_history=self._access_list.replay_history.save_changes,
            read_restrictions=lambda: RestrictionsChanged(self._access_list.get_reject_reasons(), pause.read_sources()),
        )
        self._door = DoorStateMachine(config.policy, self._load_lockout(state_directory), generate_prompt)
        self._controller = DoorController(
            self._door, model, config.door.llr_only, self._access_list.replay_history, callbacks
        )
        self._audio_fanout = AudioFanout(self._controller)
        self._request_handler = RequestHandler(
            state_directory,
            self._access_list,
            self._controller,
            self._audio_fanout,
            loudspeaker,
            pause,
            self._get_status,
        )

    def run_until_stopped(self, socket_path: Path, stop_event: threading.Event) -> None:
        """Serve the door and `socket_path` until `stop_event` is set. A fatal fault is published, then raised."""
        if extractor := self._model.second_pass:  # creates the session, which must not happen during an attempt
            extractor.extract_embedding(np.random.default_rng(0).random(extractor.min_sample_count, np.float32))
        compile_kernels(self._model)
        self._access_list.reload_profiles(self._controller)
        self._controller.update_restrictions()
        release_free_memory()
        try:
            with self._microphone, contextlib.closing(ControlServer(socket_path, self._request_handler.handle_request)):
                try:
                    self._run_audio_loop(stop_event)
                finally:
                    if self._actuator:
                        self._actuator.close()  # first, because closing a failed microphone can block
        except EdgeVerifyError as error:
            self._controller.set_fault("daemon", str(error))
            raise
        finally:
            self._finish_shutdown()

    def _load_lockout(self, state_directory: Path) -> Lockout:
        snapshot = load_lockout_snapshot(state_directory)
        if snapshot is None:
            # The failure counts are lost, so every profile gets the maximum backoff.
            snapshot = LockoutSnapshot(hold_seconds=MAX_WAIT_SECONDS)
            message = f"{LOCKOUT_FILE} was corrupt: wait {MAX_WAIT_SECONDS:g} s, or run `edgeverify lockout clear`"
            self._publish_event(DoorEvent("fault", reason=message))
        return Lockout(self._config.door.failures_per_day, snapshot, time.monotonic())

    def _run_audio_loop(self, stop_event: threading.Event) -> None:
        poll_thread = threading.Thread(target=self._poll_store, args=(stop_event,), daemon=True)
        poll_thread.start()
        if isinstance(self._model.second_pass, InferenceWorker):
            self._model.second_pass.priority_thread = threading.current_thread()
        block = self._microphone.read_block()
        self._notifier.notify_ready()
        description = f"{self._config.door.mode} mode, lock on {self._config.lock_name}"
        self._publish_event(DoorEvent("started", reason=description))
        while not stop_event.is_set():
            self._check_lock()
            if not (poll_thread.is_alive() or stop_event.is_set()):
                raise EdgeVerifyError("the profiles can no longer be read: check the disk.")
            if self._button and self._button.poll_press():
                self._controller.update_restrictions()
                self._controller.handle_input(ButtonPressed())
            self._audio_fanout.publish_block(block)
            self._status_during_inference = None
            self._update_indicators()
            self._notifier.ping_watchdog(time.monotonic())
            if (
                self._microphone.is_drained
                and self._controller.is_inactive
                and not self._audio_fanout.has_subscriptions
                and not self._controller.monitor.has_subscriptions
            ):
                time.sleep(IDLE_POLL_INTERVAL_SECONDS)
            block = self._microphone.read_block()

    def _check_lock(self) -> None:
        if self._actuator:
            self._actuator.check_pulse_timer()
        if self._smart_lock:
            self._controller.set_fault("smart-lock", self._smart_lock.fault)

    def _handle_inference_wait(self, elapsed_seconds: float) -> None:
        """Do the audio loop's periodic work while it waits for an embedding, holding the controller's mutex."""
        if elapsed_seconds > MAX_BACKLOG_SECONDS:
            raise EdgeVerifyError(
                f"the model {self._model.name} gave no result within {MAX_BACKLOG_SECONDS:g} s: "
                "check the CPU load and cooling, or run `edgeverify model install default`."
            )
        self._check_lock()
        self._status_during_inference = self._create_status()
        self._notifier.ping_watchdog(time.monotonic())

    def _poll_store(self, stop_event: threading.Event) -> None:
        model_fault = None
        while not stop_event.wait(STORE_POLL_INTERVAL_SECONDS):
            self._access_list.reload_profiles(self._controller)
            self._controller.update_restrictions()
            if model_fault != (model_fault := self._check_model_selection()):
                self._controller.set_fault("model", model_fault)

    def _check_model_selection(self) -> str | None:
        """Return a fault message if a restart would not load the model that is in use."""
        try:
            name, entry = resolve_model(self._config.door.model, self._state_directory)
        except EdgeVerifyError as error:
            return str(error)
        if (name, entry) == self._resolved_model and name == self._model.name:
            return None
        return f"the installed model has changed to {name}, but {self._model.name} is still in use: restart the daemon"

    def _update_indicators(self, is_running: bool = True) -> None:
        """Set the LED and the retained MQTT state from the door's state."""
        with self._controller.mutex:
            is_led_active = is_running and self._door.state in ("answering", "open")
            if self._led and is_led_active != self._is_led_active:
                self._led.set_active(is_led_active)
            self._is_led_active = is_led_active
            # A muted microphone fails only after a timeout, until which the previous run's fault must stay published.
            if self._publisher and (self._microphone.has_signal or not is_running):
                retained_state = RetainedState(
                    unlocked=is_running and self._door.state == "open",
                    locked_out=tuple(sorted(self._door.locked_out_names)),
                    faults=tuple(self._controller.faults.values()),
                    paused=self._door.is_paused,
                )
                self._publisher.update_state(retained_state, is_running)

    def _finish_shutdown(self) -> None:
        with self._controller.mutex:
            if self._door.lockout.create_snapshot(time.monotonic()) != LockoutSnapshot():
                self._controller.save_lockout()  # so that the elapsed lockout time counts after a restart
        self._update_indicators(is_running=False)
        self._publish_event(DoorEvent("stopped"))

    def _publish_event(self, event: DoorEvent) -> None:
        log_event(event)
        if self._publisher:
            self._publisher.publish_event(event)
        if entry := create_history_entry(event):
            self._record_verdict(entry)

    def _record_verdict(self, entry: HistoryEntry) -> None:
        """Show and store `entry`. The history is not needed for safety, so the door also works without it."""
        self._controller.monitor.publish_event(DoorVerdict(entry))
        try:
            append_history_entry(self._state_directory, entry)
        except OSError as error:
            self._controller.set_fault("history", f"cannot store the history ({error.strerror}): check the disk")
        else:
            self._controller.set_fault("history", None)

    def _get_status(self) -> Status:
        """Return the status, without waiting for the audio loop's inference to release the controller's mutex."""
        while not self._controller.mutex.acquire(timeout=WAIT_INTERVAL_SECONDS):
            if status := self._status_during_inference:
                return status
        try:
            return self._create_status()
        finally:
            self._controller.mutex.release()

    def _create_status(self) -> Status:
        with self._controller.mutex:
            now = time.monotonic()
            lockout = self._door.lockout
            return Status(
                state=self._door.state,
                mode=self._config.door.mode,
                lock_line=self._config.lock_name,
                model=self._model.name,
                microphone=self._microphone.device.name,
                discontinuity_count=self._microphone.discontinuity_count,
                uptime_seconds=int(now - self._start_time),
                mqtt=self._publisher.connection_status if self._publisher else None,
                failures_per_day=self._config.door.failures_per_day,
                lockouts=[
                    LockoutStatus(
                        name, lockout.count_failures(name, now), math.ceil(lockout.get_wait_seconds(name, now))
                    )
                    for name in sorted(self._door.authorized_names)
                ],
                faults=list(self._controller.faults.values()),
                paused=self._door.is_paused,
                pause_sources=self._door.restrictions.pause_sources,
            )
