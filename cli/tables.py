"""The tables that more than one command or script prints."""

from collections.abc import Sequence

from phasebake.checks.validation import Check, Report
from phasebake.common.text import printable
from phasebake.evaluation.bench import table
from phasebake.evaluation.bench.results import Results
from phasebake.runtime.bundle.engine_store import Engine

from .output import figure, print_table, print_wrapped


def print_checks(report: Report) -> None:
    columns = ("graph", "backend", "rel. L2", "gate", "max error", "labels", "result")
    print_table(columns, map(_check_row, report.checks), keys=2)


def print_caveats(report: Report) -> None:
    """Each failure, skipped check and note."""
    for check in report.checks:
        for problem in check.agreement.failures if check.agreement else [f"skipped: {check.skipped}"]:
            print(f"{check.graph.label}: {problem}")
    if skipped := sum(bool(check.skipped) for check in report.checks):
        print(f"{skipped} of {len(report.checks)} checks were skipped: those graphs have not passed.")
    for note in report.notes:
        print(note)


def _check_row(check: Check) -> Sequence[object]:
    if (agreement := check.agreement) is None:
        return (check.graph.label, check.backend, None, None, None, None, "skipped")
    return (
        check.graph.label,
        f"{check.backend}, true {check.graph.floats.name}" if check.rounded else check.backend,
        figure(agreement.relative_l2, ".1e"),
        gate_text(agreement.gate),
        figure(agreement.largest_error, ".1e"),
        figure(agreement.label_agreement, ".2%"),
        "pass" if agreement.passed else "FAIL",
    )


def gate_text(gate: float) -> str:
    """With a second digit where it has one, so that a raised gate does not read as the usual one."""
    return f"{gate:.1e}".replace(".0e", "e")


def print_engines(engines: Sequence[Engine]) -> None:
    """An engine's name begins with its K, size and precision."""
    rows = []
    for engine in engines:
        record = engine.record
        fused: object = record.fused_attention
        if fused is not None and record.attention_blocks:  # unknown for a model that is traced whole
            fused = f"{fused} of {record.attention_blocks}"
        rows.append((engine.path.name, record.gpu, f"{record.builder} {record.version}", fused))
    print_table(("engine", "GPU", "builder", "fused attention"), rows)


def print_benchmark(results: Results) -> None:
    for line in (*table.machine_lines(results), "", *table.work_lines(results)):
        print_wrapped(line)
    if rows := [table.cells(results, row) for row in results.rows]:
        columns = list(rows[0])
        print_table(columns, (list(row.values()) for row in rows), keys=columns.index("K") + 1)
    for line in table.caveats(results):
        print(printable(line))
