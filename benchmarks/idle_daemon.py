"""Measure the daemon's startup time, its idle CPU use and memory, and the duration of `status` and `relock`.

python benchmarks/idle_daemon.py                # the tests' simulated 48 kHz stereo card; needs gcc and libasound2-dev
python benchmarks/idle_daemon.py --device USB   # a real microphone in a quiet room, with the service stopped

The door has the default configuration, a dry-run lock, and five profiles in a temporary directory.
"""

import contextlib
import os
import resource
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import typer

from edgeverify.demo.clips import load_enrollment_takes
from edgeverify.schema.modes import MODE_CONFIGS
from edgeverify.schema.requests import EnrollmentRequest
from edgeverify.service.local import LocalSpeakerService

EDGEVERIFY_COMMAND = [sys.executable, "-m", "edgeverify"]
UsbCard = runpy.run_path(str(Path(__file__).parents[1] / "tests/daemon/usb_card.py"))["UsbCard"]
PROFILE_COUNT = 5
RUN_COUNT = 5


class Timing(NamedTuple):
    wall_seconds: float
    cpu_seconds: float


def read_cpu_seconds(pid):
    """Return the user and system time of `pid`, including its terminated children."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def read_memory_mb(pid, *field_names):
    """Return the sum of the fields `field_names` in the smaps_rollup of `pid`."""
    rows = [line.split() for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()]
    return sum(int(row[1]) for row in rows if row[0].rstrip(":") in field_names) / 1024


def get_children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextlib.contextmanager
def start_daemon(config_path):
    """Run the daemon, and yield its process id and startup `Timing` once it logs `started`."""
    start_time = time.monotonic()
    with subprocess.Popen([*EDGEVERIFY_COMMAND, "run", "--config", config_path], stdout=subprocess.PIPE) as daemon:
        try:
            if not any(b'"started"' in line for line in daemon.stdout):
                sys.exit(f"the daemon exited with code {daemon.wait()} during startup")
            yield daemon.pid, Timing(time.monotonic() - start_time, read_cpu_seconds(daemon.pid))
            if daemon.poll() is not None:
                sys.exit(f"the daemon exited with code {daemon.returncode} during the measurement")
        finally:
            daemon.terminate()


def time_startup(config_path):
    with start_daemon(config_path) as (_, timing):
        return timing


def time_command(command_name):
    start_time = time.monotonic()
    start_cpu_seconds = get_children_cpu_seconds()
    subprocess.run([*EDGEVERIFY_COMMAND, command_name], check=True, stdout=subprocess.DEVNULL)
    return Timing(time.monotonic() - start_time, get_children_cpu_seconds() - start_cpu_seconds)


def print_median_timing(label, measure_timing, *arguments):
    timings = [measure_timing(*arguments) for _ in range(RUN_COUNT)]
    wall_seconds = statistics.median(timing.wall_seconds for timing in timings)
    cpu_seconds = statistics.median(timing.cpu_seconds for timing in timings)
    print(f"{label:<20}{wall_seconds:.2f} s ({cpu_seconds:.2f} s of CPU)")


def print_idle_usage(daemon_pid, seconds):
    """Print the CPU use over `seconds` and the memory of the daemon and its pulse timer."""
    (timer_pid,) = Path(f"/proc/{daemon_pid}/task/{daemon_pid}/children").read_text().split()
    start_cpu_seconds = read_cpu_seconds(daemon_pid) + read_cpu_seconds(timer_pid)
    time.sleep(seconds)
    cpu_seconds = read_cpu_seconds(daemon_pid) + read_cpu_seconds(timer_pid) - start_cpu_seconds
    print(f"{'idle':<20}{cpu_seconds / seconds:.2%} of a core")
    timer_mb = read_memory_mb(timer_pid, "Private_Clean", "Private_Dirty")
    total_mb = read_memory_mb(daemon_pid, "Rss") + timer_mb
    print(f"{'memory':<20}{total_mb:.0f} MB, of which {timer_mb:.0f} MB is the pulse timer")


def run_benchmark(state_directory, device, seconds, model_file):
    if model_file:
        subprocess.run(
            [*EDGEVERIFY_COMMAND, "model", "install", "campplus", "--file", model_file, "--state", state_directory],
            check=True,
        )
    card = None if device else UsbCard(state_directory)
    os.environ.update(card.env if card else {}, EDGEVERIFY_STATE=str(state_directory))
    config_path = state_directory / "door.toml"
    microphone_section = card.config_text if card else f'[microphone]\ndevice = "{device}"\n'
    config_path.write_text(f'{microphone_section}[loudspeaker]\n[lock]\nline = "dry-run"\n')
    takes = [take for take in load_enrollment_takes("ada") if MODE_CONFIGS[take.mode].is_text_dependent]
    service = LocalSpeakerService(state_directory, None, open_microphone=None)
    for name in map(str, range(PROFILE_COUNT)):
        service.enroll_from_takes(EnrollmentRequest(name), takes, [name] * len(takes))

    print_median_timing("startup", time_startup, config_path)
    print_median_timing("relock", time_command, "relock")
    with start_daemon(config_path) as (daemon_pid, _):
        if card:
            card.enqueue_noise(seconds + 30)
        print_idle_usage(daemon_pid, seconds)
        print_median_timing("status", time_command, "status")


def main(device: str | None = None, seconds: int = 60, model_file: Path | None = None):
    with tempfile.TemporaryDirectory() as state_directory:
        run_benchmark(Path(state_directory), device, seconds, model_file)


if __name__ == "__main__":
    typer.run(main)
