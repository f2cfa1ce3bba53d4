"""A benchmark as CSV and as Markdown."""

import csv
import re
from pathlib import Path

from phasebake.common.replacing import check_replaceable, first_bytes
from phasebake.common.text import printable
from phasebake.runtime.base.files import atomic_path, digest_of

from .results import Figures, Results, describe_hardware
from .table import caveats, cells, machine_lines, work_lines

# These came later, so they go last, and a script that counts columns still finds its own.
_LATER_COLUMNS = ("bundle", "model", "input", "outputs", "frame", "pixels", "in_ms", "model_ms", "out_ms")
_FIRST_COLUMNS = (
    *(name for name in Figures.model_fields if name not in (*_LATER_COLUMNS, "round_ms")),
    "reason",
)
_LONGEST_MARKDOWN = 1 << 22


def check_csv_path(path: Path) -> Path:
    """Call this before the benchmark."""
    path = path.expanduser()
    check_replaceable("--csv", path, "a benchmark's table", _is_table)
    return path


def _is_table(path: Path) -> bool:
    """A user's digest of a benchmark, or their notes beside one, has other columns."""
    heading = first_bytes(path).splitlines()[0].decode(errors="replace").split(",")
    return {*_FIRST_COLUMNS, "versions"} <= set(heading) <= set(_columns())


def _columns() -> list[str]:
    return [*_FIRST_COLUMNS, *describe_hardware(None), "versions", *_LATER_COLUMNS]


def write_csv(results: Results, path: Path) -> None:
    """One line for each row, skipped ones too. Each line carries its model, the hardware and the versions."""
    versions = " ".join(f"{name}={version}" for name, version in results.versions.items())
    shared = results.hardware | {"versions": versions, "frame": results.frame, "pixels": results.pixels}
    about = {
        one.name: {"model": one.model, "input": one.input, "outputs": " ".join(one.outputs)}
        for one in results.bundles
    }
    lines = [row.model_dump() | {"failures": "; ".join(row.failures)} for row in results.rows]
    lines += [row.model_dump() | {"reason": f"skipped: {row.reason}"} for row in results.skipped]
    with atomic_path(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, _columns(), extrasaction="ignore")
        writer.writeheader()
        for line in lines:
            writer.writerow(
                {name: _no_formula(v) for name, v in (line | about[line["bundle"]] | shared).items()}
            )


def _no_formula(value: object) -> object:
    """A spreadsheet takes a cell that begins with an apostrophe for text."""
    return re.sub(r"^(?=\s*[-+=@])", "'", printable(value)) if isinstance(value, str) else value


def check_markdown_path(path: Path) -> Path:
    """Call this before the benchmark."""
    path = path.expanduser()
    check_replaceable("--markdown", path, "a benchmark's table as it was written", _is_markdown)
    return path


def _is_markdown(path: Path) -> bool:
    """A report may have grown around our table, so the file must still match the mark at its end."""
    text = first_bytes(path, _LONGEST_MARKDOWN).decode(errors="replace").replace("\r\n", "\n")
    return text == _marked(text.rpartition("<!--")[0])


def _marked(text: str) -> str:
    return f"{text}<!-- phasebake bench {digest_of(text)[:12]} -->\n"


def write_markdown(results: Results, path: Path) -> None:
    heading, *bundles = map(_escaped, work_lines(results))
    blocks = [[f"{heading}. Times are medians, in milliseconds."], [f"- {line}" for line in bundles]]
    if rows := [cells(results, row) for row in results.rows]:
        keys = list(rows[0]).index("K")
        rule = ["---"] * keys + ["---:"] * (len(rows[0]) - keys)
        body = ([_escaped(cell or "-") for cell in row.values()] for row in rows)
        blocks.append([f"| {' | '.join(line)} |" for line in (rows[0], rule, *body)])
    blocks.append([f"- {_escaped(line)}" for line in (*machine_lines(results), *caveats(results))])
    with atomic_path(path) as partial:
        partial.write_text(_marked("".join("\n".join(block) + "\n\n" for block in blocks)), encoding="utf-8")


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(text))
