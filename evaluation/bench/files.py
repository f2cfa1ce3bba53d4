"""A benchmark as CSV and as a plot."""

import csv
from collections.abc import Iterable
from pathlib import Path

from phasebake.common.figures import save_figure
from phasebake.common.replacing import check_replaceable, first_bytes
from phasebake.runtime.base.files import atomic_path

from .results import Figures, Results, describe_hardware


def check_csv_path(path: Path) -> Path:
    """Call this before the benchmark."""
    path = path.expanduser()
    check_replaceable("--csv", path, "a benchmark's table", _is_table)
    return path


def _is_table(path: Path) -> bool:
    """A user's digest of a benchmark, or their notes beside one, has other columns."""
    return first_bytes(path).splitlines()[0] == ",".join(_columns(describe_hardware(None))).encode()


def _columns(hardware: Iterable[str]) -> list[str]:
    return [*(name for name in Figures.model_fields if name != "round_ms"), "reason", *hardware, "versions"]


def write_csv(results: Results, path: Path) -> None:
    """One line for each row, skipped ones too. Each line carries the hardware and versions."""
    machine = results.hardware | {"versions": " ".join(f"{k}={v}" for k, v in results.versions.items())}
    with atomic_path(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, _columns(results.hardware), extrasaction="ignore")
        writer.writeheader()
        for row in results.rows:
            writer.writerow(row.model_dump() | {"failures": "; ".join(row.failures)} | machine)
        for row in results.skipped:
            # A reason can begin with a user's path, which a spreadsheet must not take for a formula.
            writer.writerow(row.model_dump() | {"reason": f"skipped: {row.reason}"} | machine)


def write_plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import FormatStrFormatter

    series: dict[str, list[Figures]] = {}
    for row in results.rows:
        series.setdefault(f"{row.name} {row.precision}, {row.device}, {row.size}", []).append(row)
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for label, rows in series.items():
        above = [[0] * len(rows), [row.p95_ms - row.median_ms for row in rows]]
        verdict = "" if all(row.passed for row in rows) else " (WRONG RESULTS)"
        axes.errorbar(
            [r.k for r in rows], [r.median_ms for r in rows], above, marker="o", label=label + verdict
        )
    ks = sorted({row.k for row in results.rows})
    axes.set(xscale="log", yscale="log", xlabel="K", ylabel="ms, host to host (median, bar to p95)")
    axes.set_xticks(ks, [str(k) for k in ks])
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.set_title(
        ", ".join(str(results.hardware[part]) for part in ("gpu", "cpu") if results.hardware[part])
    )
    axes.grid(alpha=0.3, which="both")
    figure.legend(loc="outside right upper", fontsize="small")
    save_figure(figure, path)
