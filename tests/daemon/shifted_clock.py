"""Builds and drives shifted_clock.c."""

import os
import subprocess
from pathlib import Path


class ShiftedClock:
    """The wall clock of each process that is started with `env`. The kernel appears to have synchronized it."""

    def __init__(self, directory):
        library_path = directory / "clock.so"
        self._shift_path = directory / "shift"
        subprocess.run(["gcc", "-shared", "-fPIC", "-o", library_path, Path(__file__).with_suffix(".c")], check=True)
        self.env = {"LD_PRELOAD": str(library_path), "CLOCK_SHIFT": str(self._shift_path)}
        self._shift_path.touch()
        self.set_shift(0)

    def set_shift(self, seconds):
        os.utime(self._shift_path, (0, seconds))
