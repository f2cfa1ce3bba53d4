"""`--help`: the commands by what the user is doing, and each one's everyday options before its others."""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

# Each command is the module of its name in commands/. Its everyday options are shown in this order.
GROUPS = {
    "Make a bundle": {
        "export": "--backbone --head --k --size --precision --out",
        "tune": "--backbone --task --images --labels --max-latency-ms --out",
    },
    "Train on your labels": {
        "fit": "--backbone --task --images --labels --classes --size --out",
        "fit-fusion": "--backbone --head --fusion --images --labels --k --size --out",
    },
    "Run a bundle": {
        "build": "--gpu --builder",
        "predict": "--out --k --sizing --npy --backend",
    },
    "Check and measure": {
        "inspect": "--json",
        "validate": "--backend --images",
        "bench": "--frame --k --rows --csv --markdown --plot",
        "eval": "--images --labels --k --controls --plot",
        "diagnose": "--out --k",
        "references": "--out --k --size",
    },
    "Serve it elsewhere": {
        "onnx": "--out --k --size --precision",
        "triton": "--out --backend --name",
        "deepstream": "--out --k --size --build",
    },
    "Set up this machine": {"doctor": "--json"},
}
EVERYDAY = {name: flags.split() for commands in GROUPS.values() for name, flags in commands.items()}

# What stands for an option's value, where it has no `metavar` and the last word of its name would not do.
_FLAGS_BY_METAVAR = {
    "DIR": "--out --images",
    "FILE": "--head --classes --csv --markdown --plot",
    "PATH": "--labels",
    "MODEL": "--backbone",
    "HxW": "--size",
    "MIN,MAX": "--depth-range",
    "BITS": "--bit-depth",
    "N": "--batch --output-stride --patch-size --phase-chunk --layers --steps --seed --kernel --tuned-blocks "
    "--threads --rounds --instances",
    "LABEL": "--ignore-index",
    "SHARE": "--hold-out --dropout",
    "WEIGHT": "--class-balance --iou-loss --boundary-loss",
}
METAVARS = {flag: metavar for metavar, flags in _FLAGS_BY_METAVAR.items() for flag in flags.split()}
WRITES_ONE_FILE = ("fit", "fit-fusion", "diagnose", "onnx")


# Contexts, formatters and parameters are click's in older typers, and private to typer in newer ones.
class GroupedCommands(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, EVERYDAY))
        for title, names in GROUPS.items():
            _write_section(formatter, title, ((n.ljust(width), self.commands[n].help or "") for n in names))
        _write_section(formatter, "Options", (_entry("", option) for option in self.get_params(ctx)))


class EverydayFirst(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(one.metavar or "" for one in self.params if _is_argument(one)), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        name = self.name or ""
        arguments = [one for one in self.params if _is_argument(one)]
        options = {one.opts[0]: one for one in self.params if not _is_argument(one)}
        everyday = [options.pop(flag) for flag in EVERYDAY[name] if flag in options]
        sections = {"Arguments": arguments, "Options": everyday, "More options": options.values()}
        for title, parameters in sections.items():
            _write_section(formatter, title, (_entry(name, one) for one in parameters))


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def _write_section(formatter: Any, title: str, entries: Iterable[tuple[str, str]]) -> None:
    if listed := list(entries):
        with formatter.section(title):
            formatter.write_dl(listed, col_max=22)


def _entry(command: str, parameter: Any) -> tuple[str, str]:
    text = parameter.help or ""
    if _is_argument(parameter):
        return parameter.metavar, text
    term = ", ".join([*parameter.opts, *parameter.secondary_opts])
    if not parameter.is_flag:
        term += f" {parameter.metavar or _metavar(command, parameter.opts[0])}"
    if parameter.required:
        text += " [required]"
    elif (default := _default(parameter)) is not None:
        text += f" [default: {default}]"
    return term, text.strip()


def _metavar(command: str, flag: str) -> str:
    if flag == "--out" and command in WRITES_ONE_FILE:
        return "FILE"
    return METAVARS.get(flag, flag.rpartition("-")[2].upper())


def _default(option: Any) -> object:
    if isinstance(option.show_default, str):
        return option.show_default
    if option.is_flag:
        return option.opts[0] if option.default is True else None
    return option.default
