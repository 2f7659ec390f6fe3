"""Suspension of child processes."""

import os
import signal
import subprocess


def suspend_process(process: subprocess.Popen) -> None:
    """Send SIGSTOP and wait until it takes effect. Until then, `process` can still answer a request."""
    process.send_signal(signal.SIGSTOP)
    result = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    assert result.si_code == os.CLD_STOPPED, f"process {process.pid} exited with status {result.si_status}"
