"""Measures the CPU time and peak memory of a child process."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class ResourceUsage(NamedTuple):
    cpu_seconds: float  # user and system
    peak_mb: float  # resident set size


def require_single_core():
    """Exit unless the CPU affinity, which child processes inherit, is one core, so that threads give no speedup."""
    core_count = len(os.sched_getaffinity(0))
    if core_count != 1:
        sys.exit(f"the CPU affinity has {core_count} cores, not 1: run this under `taskset -c 0`")


def measure_process(*command, expected_exit_codes=(0,), env=None):
    """Run `command` and return its `ResourceUsage`. Exit if its exit code is not in `expected_exit_codes`.

    GNU time starts the command, because a direct child of this process would inherit its peak memory.
    """
    with tempfile.NamedTemporaryFile("r") as peak_kb_file:
        timed_command = ["time", "--quiet", "--format=%M", f"--output={peak_kb_file.name}", *map(str, command)]
        process = subprocess.Popen(timed_command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=env)
        with process.stderr:
            stderr = process.stderr.read()
        _, wait_status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        if process.returncode not in expected_exit_codes:
            arguments = " ".join(map(str, command[1:]))
            sys.exit(f"{Path(command[0]).name} {arguments} exited with code {process.returncode}:\n{stderr}")
        return ResourceUsage(usage.ru_utime + usage.ru_stime, int(peak_kb_file.read()) / 1024)
