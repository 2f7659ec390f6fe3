"""Runs the daemon with fixed prompts: `python run_with_prompts.py CONFIG PROMPT...`. It is not part of the package."""

import itertools
import sys
from pathlib import Path

from edgeverify.common.paths import get_state_directory
from edgeverify.daemon.startup import run_daemon

if __name__ == "__main__":
    state_directory = get_state_directory()
    prompts = itertools.cycle(sys.argv[2:])
    run_daemon(Path(sys.argv[1]), state_directory, state_directory, generate_prompt=lambda: next(prompts))
