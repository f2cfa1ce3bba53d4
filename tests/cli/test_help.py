"""`--help` is grouped, puts everyday options first, and fits 80 columns."""

import pkgutil
import re
import subprocess
import sys

import pytest
import typer.main

from phasebake.cli import commands
from phasebake.cli.app import create_app
from phasebake.cli.help import EVERYDAY, GROUPS, METAVARS, WRITES_ONE_FILE

FLAGS = {
    name: {flag for one in command.params for flag in (*one.opts, *one.secondary_opts) if flag[0] == "-"}
    for name, command in typer.main.get_command(create_app()).commands.items()
}


def sections(text):
    """The first word of each entry, under each title."""
    found = re.findall(r"^(\w[\w ]*):\n((?:  .*\n)+)", text, re.MULTILINE)
    return {title: re.findall(r"^  ([^\s,]+)", body, re.MULTILINE) for title, body in found}


def test_the_tables_name_every_command_and_only_options_that_exist():
    assert set(EVERYDAY) == {one.name.replace("_", "-") for one in pkgutil.iter_modules(commands.__path__)}
    assert [(name, flag) for name in EVERYDAY for flag in EVERYDAY[name] if flag not in FLAGS[name]] == []
    assert set(METAVARS) <= set().union(*FLAGS.values())
    assert all("--out" in FLAGS[name] for name in WRITES_ONE_FILE)


def test_the_commands_are_listed_in_their_groups(cli):
    listed = sections(cli("--help").out)
    assert listed.pop("Options") == ["--version", "--help"]
    assert list(listed.items()) == [(title, list(names)) for title, names in GROUPS.items()]


@pytest.mark.parametrize("name", EVERYDAY)
def test_a_command_shows_every_option_and_its_everyday_ones_first(name, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = cli(name, "--help").out
    assert sections(text)["Options"] == EVERYDAY[name]
    assert "[required]" not in text.partition("More options:")[2]
    assert FLAGS[name] <= set(re.findall(r"--[\w-]+", text))
    assert max(map(len, text.splitlines())) <= 80 and not re.search(r"<\w+>", text)


def test_a_value_is_named_and_a_switch_has_none(cli):
    export, onnx = (" ".join(cli(name, "--help").out.split()) for name in ("export", "onnx"))
    for part in ("--size HxW", "--head FILE", "--out DIR", "--engines, --no-engines Build", "default: fp16"):
        assert part in export
    assert onnx.startswith("Usage: phasebake onnx BUNDLE [OPTIONS] ") and "--out FILE" in onnx


@pytest.mark.slow
def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "phasebake.cli", "--help"]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert "typer" in imported
    assert not imported & {"torch", "onnx", "onnxruntime", "openvino", "matplotlib", "av"}
