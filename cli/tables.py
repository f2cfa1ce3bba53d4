"""The tables that more than one command or script prints."""

from collections.abc import Sequence

from phasebake.checks.validation import Check, Report
from phasebake.evaluation.bench.results import Figures, Results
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
    print_wrapped(", ".join(f"{part}: {value}" for part, value in results.hardware.items() if value))
    print_wrapped(", ".join(f"{name} {version}" for name, version in results.versions.items()))
    columns = (
        "row",
        "K",
        "ms",
        "p95",
        "IQR",
        "GPU ms",
        "img/s",
        "x eager",
        "/ K=1",
        "MB",
        "GPU MB",
        "load s",
        "error",
    )
    shown = [i for i, column in enumerate(columns) if results.hardware["gpu"] or not column.startswith("GPU")]
    for size in dict.fromkeys(row.size for row in results.rows):
        timed = [row for row in results.rows if row.size == size]
        images = round(timed[0].images_per_second * timed[0].median_ms / 1e3)
        batch = f"{images} images of " if images > 1 else ""
        print(f"\n{batch}{size}, host to host, taking {' and '.join(results.outputs)}")
        rows = [_benchmark_row(row) for row in timed]
        print_table([columns[i] for i in shown], ([row[i] for i in shown] for row in rows), keys=2)
    for row in results.rows:
        if not row.passed:
            print(f"WRONG: {row.name} {row.precision} K={row.k} {row.size}: {'; '.join(row.failures)}")
    for reason in dict.fromkeys(row.reason for row in results.skipped):
        names = dict.fromkeys(row.name for row in results.skipped if row.reason == reason)
        print(f"Not run: {', '.join(names)}: {reason}")
    for note in results.notes:
        print(note)


def _benchmark_row(row: Figures) -> Sequence[object]:
    milliseconds = ".2f" if row.median_ms < 100 else ".0f"
    mislabelled = None if row.label_agreement is None else 1 - row.label_agreement
    error = figure(row.relative_l2, ".1e") or figure(mislabelled, ".2%")
    return (
        f"{row.name} {row.precision}",
        row.k,
        *(figure(value, milliseconds) for value in (row.median_ms, row.p95_ms, row.iqr_ms, row.device_ms)),
        figure(row.images_per_second, ".2f" if row.images_per_second < 100 else ".0f"),
        figure(row.speedup_over_eager, ".2f"),
        figure(row.ratio_to_k1, ".2f"),
        figure(row.peak_host_mb, ".0f"),
        figure(row.peak_gpu_mb, ".0f"),
        figure(row.load_ms / 1e3, ".1f"),
        error if row.passed else f"{error or 'NaN'} WRONG",
    )
