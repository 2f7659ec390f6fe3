"""The checks that `doctor` runs. None requests a GPIO line, so none can actuate the lock."""

import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from edgeverify.audio.levels import compute_level_quantile_dbfs, count_clipped_samples
from edgeverify.audio.microphone import Microphone, list_input_devices, select_device
from edgeverify.audio.stream import Discontinuity
from edgeverify.common.arrays import Floats
from edgeverify.common.constants import SAMPLE_RATE, STEP_SAMPLES
from edgeverify.common.service_paths import SERVICE_STATE_DIRECTORY
from edgeverify.daemon.audio_config import LoudspeakerConfig
from edgeverify.daemon.config import DaemonConfig
from edgeverify.daemon.loudspeaker import Loudspeaker, validate_speech
from edgeverify.demo.clips import ENROLLED_SPEAKERS, load_enrollment_takes
from edgeverify.door.machine import WAKE_MODE
from edgeverify.door.messages import PlaySound
from edgeverify.enrollment.capture import measure_capture
from edgeverify.enrollment.enroll import enroll
from edgeverify.hardware.clock import get_trusted_time
from edgeverify.hardware.gpio import find_line, format_consumer_name
from edgeverify.hardware.pin_config import DRY_RUN, PinConfig
from edgeverify.model.extractor import SpeakerEmbeddingExtractor
from edgeverify.model.model import Model
from edgeverify.service.timing import SECOND_PASS_SPEECH_SECONDS, measure_second_pass_seconds
from edgeverify.service.warm_up import compile_kernels
from edgeverify.verification.verifier import Verifier

SELECTED_CHANNEL_SECONDS = 6
OTHER_CHANNEL_SECONDS = 3
MAX_PHYSICAL_CHANNELS = 8  # a device with more is a sound server, which upmixes from one or two
POWER_FLOOR = 1e-15  # -150 dBFS
DIGITAL_SILENCE_DBFS = -140.0
CLIPPING_THRESHOLD = 0.98
MAX_CLIPPED_FRACTION = 0.001
MIN_SNR_DB = 15.0
MIN_SPEECH_SECONDS = 1.5  # for the capture checks
MAX_CPU_FRACTION = 0.5  # of one core
MAX_SECOND_PASS_SECONDS = 2.0

SOUND_DEVICE_DIRECTORY = Path("/dev/snd")
SYSFS_DIRECTORY = Path("/sys")


class CheckResult(NamedTuple):
    severity: Literal["ok", "warn", "FAIL"]
    message: str


def check_microphone(device: str | None, channel: int, allow_narrowband: bool) -> Iterator[CheckResult]:
    """List the input devices and measure each channel of `device`. Only `channel`, counted from 1, can fail."""
    input_devices = list_input_devices()
    for info in input_devices:
        yield CheckResult("ok", f"found {info.label}: {info.channel_count} channels at {info.sample_rate:g} Hz")
    selected = select_device(input_devices, device)
    yield CheckResult("ok", f"using {selected.label}, channel {channel}. Keep talking where a visitor would stand.")
    channel_count = selected.channel_count if selected.channel_count <= MAX_PHYSICAL_CHANNELS else 2
    for number in sorted({channel, *range(1, channel_count + 1)}):
        seconds = SELECTED_CHANNEL_SECONDS if number == channel else OTHER_CHANNEL_SECONDS
        severity, message = check_signal(_record_channel(device, number, seconds), allow_narrowband)
        yield CheckResult(severity if number == channel else "ok", f"channel {number}: {message}")


def _record_channel(device: str | None, channel: int, seconds: int) -> Floats:
    samples = np.zeros(0, np.float32)
    with Microphone(device, channel) as microphone:
        while len(samples) < seconds * SAMPLE_RATE:
            if not isinstance(block := microphone.read_block(), Discontinuity):
                samples = np.concatenate([samples, block])
    return samples


def check_signal(samples: Floats, allow_narrowband: bool = False) -> CheckResult:
    """Check the level and SNR of `samples`, mono speech at `SAMPLE_RATE`, and apply enrollment's capture checks."""
    noise_floor_dbfs = compute_level_quantile_dbfs(samples, STEP_SAMPLES, 0.1, POWER_FLOOR)
    level_dbfs = compute_level_quantile_dbfs(samples, STEP_SAMPLES, 0.9, POWER_FLOOR)
    clipped_fraction = count_clipped_samples(samples, CLIPPING_THRESHOLD) / len(samples)
    if level_dbfs < DIGITAL_SILENCE_DBFS:
        return CheckResult(
            "FAIL", "digital silence. Unmute it in alsamixer, or set [microphone] channel to one with a signal."
        )
    summary = f"level {level_dbfs:.0f} dBFS, noise floor {noise_floor_dbfs:.0f} dBFS, {clipped_fraction:.1%} clipped"
    if clipped_fraction > MAX_CLIPPED_FRACTION:
        return CheckResult("FAIL", f"{summary}. Lower its gain in alsamixer.")
    if level_dbfs - noise_floor_dbfs < MIN_SNR_DB:
        return CheckResult("warn", f"{summary}. The SNR is below {MIN_SNR_DB:g} dB: talk closer, or fit a windscreen.")
    measurements = measure_capture([samples])
    if measurements is None or measurements.speech_seconds < MIN_SPEECH_SECONDS:
        return CheckResult("warn", f"{summary}. Too little speech to measure the bandwidth: keep talking throughout.")
    if fault := measurements.find_fault(allow_narrowband):
        return CheckResult("FAIL", f"{summary}. Enrollment would be refused, because {fault}.")
    return CheckResult("ok", f"{summary}, bandwidth {measurements.compute_bandwidth_hz()} Hz")


def check_loudspeaker(config: LoudspeakerConfig) -> Iterator[CheckResult]:
    """Play a tone and three digits. Raises EdgeVerifyError if playback fails."""
    validate_speech(config)
    Loudspeaker(config).play_sound(PlaySound("ready", "123")).result()
    yield CheckResult("ok", f"played a tone and 1, 2, 3 on {config.device!r}. If you heard nothing, see alsamixer.")


def check_gpio_line(role: str, pin: PinConfig) -> Iterator[CheckResult]:
    """Check that `pin` exists and has no other consumer. `role` is its section name in the configuration."""
    if pin.line == DRY_RUN:
        yield CheckResult(
            "warn", f"a dry run, so no pin is driven. When it is wired, set [{role}] line and active_low."
        )
        return
    chip_path, line = find_line(pin.line)
    if line.used and line.consumer != format_consumer_name(role):
        yield CheckResult("FAIL", f"{pin.line} is held by {line.consumer!r}. Free it, or choose another line.")
    else:
        polarity = "low" if pin.active_low else "high"
        yield CheckResult("ok", f"{pin.line} is line {line.offset} of {chip_path}, active {polarity}")
    if role == "lock" and _has_persistent_outputs(chip_path):
        yield CheckResult(
            "warn",
            "this kernel leaves a pin driven after its process exits. "
            "Fit the pull resistor, add dtparam=strict_gpiod to /boot/firmware/config.txt, and reboot.",
        )


def _has_persistent_outputs(chip_path: Path) -> bool:
    """Return whether the driver of the GPIO chip at `chip_path` keeps a released output driven.

    One kernel has the drivers of several boards, and strict_gpiod sets the parameter of the board's own only.
    """
    controller_directory = (SYSFS_DIRECTORY / "bus/gpio/devices" / chip_path.name).resolve().parent
    module_name = (controller_directory / "driver").resolve().name.replace("-", "_")
    parameter_path = SYSFS_DIRECTORY / "module" / module_name / "parameters/persist_gpio_outputs"
    return parameter_path.exists() and parameter_path.read_text().strip() == "Y"


def check_permissions(
    state_directory: Path, config_path: Path | None, config: DaemonConfig | None
) -> Iterator[CheckResult]:
    """Check access to the sound devices and `state_directory`, and that no secret is world-readable."""
    problems = []
    if any(not os.access(device, os.R_OK | os.W_OK) for device in SOUND_DEVICE_DIRECTORY.glob("pcm*")):
        problems.append("this user may not open the sound cards. Add it to the audio group, and log in again.")
    if state_directory.exists():
        # systemd sets the ownership of the service's own directory.
        if state_directory != SERVICE_STATE_DIRECTORY and not os.access(state_directory, os.W_OK):
            problems.append(f"{state_directory} is not writable. Run this as the user who owns it.")
        if state_directory.stat().st_mode & stat.S_IRWXO:
            problems.append(
                f"other users can access {state_directory}, which holds enrollment audio. "
                f"Run `chmod o= {state_directory}`."
            )
    if config_path and config and config.mqtt and config.mqtt.password and config_path.stat().st_mode & stat.S_IROTH:
        problems.append(f"anyone can read the MQTT password. Run `chmod o= {config_path}`.")
    yield from [CheckResult("FAIL", problem) for problem in problems] or [CheckResult("ok", "no problems found")]


def check_clock() -> Iterator[CheckResult]:
    """Check that the system clock is synchronized, which last days and schedules depend on."""
    if get_trusted_time():
        yield CheckResult("ok", "synchronized")
    else:
        yield CheckResult(
            "warn", "not synchronized, so a profile with a last day or a schedule is refused. See `timedatectl`."
        )


def check_model(model: Model, llr_only: bool) -> Iterator[CheckResult]:
    """Measure the CPU load of passphrase verification with `model`, on the demo speakers' takes."""
    yield CheckResult("ok", f"{model.name}, hash {model.hash[:12]}")
    compile_kernels(model)
    takes_by_name = {
        name: [take for take in load_enrollment_takes(name) if take.mode == WAKE_MODE] for name in ENROLLED_SPEAKERS
    }
    voiceprints = [enroll(model, name, takes) for name, takes in takes_by_name.items() if takes]
    speech = np.concatenate([take.samples for takes in takes_by_name.values() for take in takes])
    verifier = Verifier(model, voiceprints, WAKE_MODE, llr_only=llr_only)
    start_time = time.process_time()
    for start in range(0, len(speech), STEP_SAMPLES):
        verifier.feed(speech[start : start + STEP_SAMPLES])
    cpu_fraction = (time.process_time() - start_time) * SAMPLE_RATE / len(speech)
    message = f"scoring speech takes {cpu_fraction:.1%} of a core"
    if cpu_fraction > MAX_CPU_FRACTION:
        yield CheckResult("FAIL", f"{message}. Check the power supply and cooling, or use a faster board.")
    else:
        yield CheckResult("ok", message)
    if model.second_pass and not llr_only:
        yield check_second_pass(model.second_pass, speech)


def check_second_pass(extractor: SpeakerEmbeddingExtractor, speech: Floats) -> CheckResult:
    """Report the time of one embedding of `speech`."""
    seconds = measure_second_pass_seconds(extractor, speech)
    message = f"the second pass takes {seconds * 1000:.0f} ms for {SECOND_PASS_SPEECH_SECONDS} s of speech"
    if seconds > MAX_SECOND_PASS_SECONDS:
        return CheckResult(
            "warn", f'{message}, which delays each accept. Use a faster board, or set [door] model = "default".'
        )
    return CheckResult("ok", message)
