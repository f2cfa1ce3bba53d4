"""The entry point: gathers the commands, and turns errors into messages and exit statuses."""

import logging
import sys
from importlib import import_module
from typing import Annotated

import typer

from phasebake.runtime.errors import PhasebakeError
from phasebake.runtime.version import VERSION

from .help import EVERYDAY, EverydayFirst, GroupedCommands
from .output import LogHandler, say
from .signals import STOP_SIGNALS, handling


def _show_version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Bake phase marginalization into one ONNX graph and FP16 TensorRT engines.

    It runs a Vision Transformer on K shifted patch grids, the phases, and averages them. Start with
    `export`, or with `tune` if you have labelled images. Either writes a bundle, the folder that `predict`
    runs. `phasebake COMMAND --help` shows a command's options.
    """


def create_app() -> typer.Typer:
    app = typer.Typer(
        cls=GroupedCommands,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(_root)
    for name in EVERYDAY:
        module = import_module(f".commands.{name.replace('-', '_')}", __package__)
        app.command(name, cls=EverydayFirst)(module.command)
    return app


def main(arguments: list[str] | None = None) -> None:
    logger, handler = logging.getLogger("phasebake"), LogHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        # An exit unwinds, so that a terminated command clears its partial files.
        with handling(STOP_SIGNALS, lambda number: sys.exit(128 + number)):
            create_app()(arguments, prog_name="phasebake")
    except PhasebakeError as error:
        say(f"error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
        sys.exit(1)
    finally:
        logger.removeHandler(handler)
