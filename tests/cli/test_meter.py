"""The meter's charts, and its output on a terminal and on a pipe."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress

import pytest

from edgeverify.cli.views.charts import AXIS_WIDTH, render_signed_bars
from edgeverify.cli.views.meter import MeterView
from edgeverify.demo.clips import get_clip_path
from edgeverify.schema.events import Decision, Progress, Reason, Started
from edgeverify.schema.monitor import DoorSnapshot, DoorVerdict
from edgeverify.schema.requests import VerificationReady
from tests.support.environment import EDGEVERIFY_COMMAND
from tests.support.history import create_entry


def render_attempt(scores, name="ada", terminal_width=80):
    """Render an accepted attempt with one step for each of `scores`, and thresholds of +8 and -4."""
    view = MeterView()
    view.handle_event(VerificationReady("free", [name], None, []))
    view.handle_event(Started(0))
    for score in scores:
        view.handle_event(Progress(1, -30, True, 8, -4, 1, name, (score,) * 4, score / 8, score))
    view.handle_event(Decision("accept", Reason.MATCH, 1, name, name))
    return view.render_rows(terminal_width)


def test_bar_direction_follows_sign():
    rows = [row.plain[AXIS_WIDTH:] for row in render_signed_bars([2, 0.1, None, -1.5, -99], 2, 2, 5)]
    assert rows == ["█    ", "█▄   ", "   ██", "   ▀█"]


def test_score_at_threshold_is_drawn_on_threshold_row():
    rows = {row.plain.split()[0]: row.plain[AXIS_WIDTH : AXIS_WIDTH + 3] for row in render_attempt([8, 2, -4])}
    assert (rows["accept"], rows["reject"]) == ("⠤╌╌", "╌╌⠤")


@pytest.mark.parametrize(("score", "expected_labels"), [(4, ["+2", "-2", "+1"]), (-60, ["+16", "-16", "+8"])])
def test_llr_axis_range_covers_prefix_average(score, expected_labels):
    assert [row.plain.split()[0] for row in render_attempt([score]) if "┤" in row.plain][:3] == expected_labels


@pytest.mark.parametrize("terminal_width", [40, 80, 200])
def test_meter_fits_terminal_with_long_name_and_extreme_scores(terminal_width):
    rows = render_attempt([-1000, 1e6, 0] * 100, "[red]" + "李" * 50, terminal_width)
    assert len(rows) < 24
    assert max(row.cell_len for row in rows) <= terminal_width
    assert re.search(r"ACCEPT\s+\[red]李", " ".join(row.plain for row in rows))


def test_piped_meter_prints_plain_lines(run_cli, enrolled_state_directory):
    stdout = run_cli("meter", get_clip_path("ada-free")).stdout
    assert stdout.isascii()
    assert "\x1b" not in stdout
    assert re.search(r"level +-\d+ dBFS  LLR \+\d.* evidence .* ada\n.*ACCEPT ada", stdout)


def test_meter_draws_charts_on_terminal(enrolled_state_directory):
    master_fd, slave_fd = pty.openpty()
    fcntl.ioctl(slave_fd, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [*EDGEVERIFY_COMMAND, "meter", get_clip_path("ada-phrase"), "--mode", "phrase"]
    output = b""
    with subprocess.Popen(command, stdout=slave_fd, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(slave_fd)
        with suppress(OSError):  # reading raises EIO once the process has closed the terminal
            while chunk := os.read(master_fd, 65536):
                output += chunk
    os.close(master_fd)
    assert process.returncode == 0
    for expected_text in "Frame LLR", "Prefix-average LLR", "accept ┤", "reject ┤", "█", "ACCEPT ada":
        assert expected_text in output.decode()


def test_door_verdict_does_not_stay_on_accept():
    view = MeterView()

    def render_text(*events):
        for event in events:
            view.handle_event(event)
        return " ".join(row.plain for row in view.render_rows(80))

    opened = DoorVerdict(create_entry(outcome="opened", reason="match", name="ada"))
    assert "OPENED ada" in render_text(DoorSnapshot("open", "challenge", None, False), opened)
    text = render_text(DoorSnapshot("answering", "challenge", "40719", False))
    assert "OPENED" not in text and "4 0 7 1 9" in text
    assert "REFUSED wrong-voice (someone claiming ada)" in render_text(DoorVerdict(create_entry()))
