"""The tables that more than one command prints."""

from collections.abc import Sequence

from ..runtime.engine_store import Engine
from ..runtime.sizes import format_size
from ..runtime.validation import Check, Report
from .output import figure, print_table


def print_report(report: Report) -> None:
    columns = ("graph", "backend", "rel. L2", "gate", "max error", "labels", "result")
    print_table(columns, map(_check_row, report.checks))
    for check in report.checks:
        for problem in check.agreement.failures if check.agreement else [f"skipped: {check.skipped}"]:
            print(f"{check.graph.label}: {problem}")
    for note in report.notes:
        print(note)


def _check_row(check: Check) -> Sequence[object]:
    if (agreement := check.agreement) is None:
        return (check.graph.label, check.backend, None, None, None, None, "skipped")
    return (
        check.graph.label,
        f"{check.backend}, true {check.graph.precision}" if check.rounded else check.backend,
        figure(agreement.relative_l2, ".1e"),
        figure(agreement.gate, ".0e"),
        figure(agreement.largest_error, ".1e"),
        figure(agreement.label_agreement, ".2%"),
        "pass" if agreement.passed else "FAIL",
    )


def print_engines(engines: Sequence[Engine]) -> None:
    rows = []
    for engine in engines:
        record = engine.record
        counted = record.fused_attention is not None and record.attention_blocks
        fused = f"{record.fused_attention} of {record.attention_blocks}" if counted else None
        builder = f"{record.builder} {record.version}"
        rows.append(
            (
                record.k,
                format_size(record.size),
                record.precision,
                record.gpu,
                builder,
                fused,
                engine.path.name,
            )
        )
    print_table(("K", "size", "precision", "GPU", "builder", "fused attention", "engine"), rows)
