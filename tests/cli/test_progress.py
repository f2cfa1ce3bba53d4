"""Progress shows the step and the time so far, on stderr alone."""

import re
import sys
import time

import pytest

from phasebake.cli.output import steps

STEP = "Reading [red]a\x1b[2J.png"
SHOWN = r"Reading [red]a\x1b[2J.png"


@pytest.fixture
def clock(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize("is_a_dumb_terminal", [False, True])
def test_a_log_gets_a_line_as_each_step_starts(is_a_dumb_terminal, clock, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_a_dumb_terminal)
    monkeypatch.setenv("TERM", "dumb")
    with steps() as progress:
        progress("Loading")
        assert capsys.readouterr() == ("", "[   0 s] Loading\n")
        clock[0] += 75
        progress(STEP)
    assert capsys.readouterr() == ("", f"[  75 s] {SHOWN}\n")


def test_a_terminal_gets_one_running_line_and_stdout_keeps_the_results(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with steps() as progress:
        progress(STEP)
        print("a result")
    out, err = capsys.readouterr()
    assert out == "a result\n" and re.search(rf"\d s  {re.escape(SHOWN)}", err)
