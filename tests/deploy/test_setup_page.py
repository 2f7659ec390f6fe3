"""The configuration and commands that docs/pi-setup.md tells users to copy."""

import re
import subprocess
import tomllib

import msgspec
import pytest

from edgeverify.daemon.audio_config import LoudspeakerConfig
from edgeverify.daemon.spoken_messages import load_messages
from tests.support.environment import REPOSITORY_ROOT

PAGE_TEXT = (REPOSITORY_ROOT / "docs/pi-setup.md").read_text()


def find_code_blocks(language, substring):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", PAGE_TEXT, re.MULTILINE | re.DOTALL)
    matches = [block for block in blocks if substring in block]
    assert matches
    return matches


def test_loudspeaker_examples_are_valid_and_need_no_headphone_jack():
    for block in find_code_blocks("toml", "[loudspeaker]"):
        table = tomllib.loads(block)["loudspeaker"]
        assert table.keys() <= set(LoudspeakerConfig.__struct_fields__)
        config = msgspec.convert(table, LoudspeakerConfig)
        load_messages(config)
        assert "Headphones" not in config.device  # a Pi 5 has no such card


@pytest.mark.parametrize(("current_timeout", "is_timeout_set"), [("0", True), ("1min", False)])
def test_watchdog_commands_keep_the_timeout_of_the_operating_system(current_timeout, is_timeout_set):
    [block] = find_code_blocks("sh", "RuntimeWatchdogSec")
    stubs = f'PATH=/nonexistent; systemctl() {{ echo {current_timeout}; }}; sudo() {{ [ "$1" != tee ] || /bin/cat; }}'
    output = subprocess.check_output(["bash", "-ec", f"{stubs}\n{block}"], text=True)
    assert ("RuntimeWatchdogSec=15" in output) == is_timeout_set
    assert "Storage=persistent" in output
