"""A benchmark in words and cells, for the terminal, Markdown and the plot."""

from collections.abc import Iterator

from .results import Benched, Figures, Results


def machine_lines(results: Results) -> list[str]:
    return [
        ", ".join(f"{part}: {value}" for part, value in results.hardware.items() if value),
        ", ".join(f"{name} {version}" for name, version in results.versions.items()),
    ]


def work_lines(results: Results) -> list[str]:
    """What was timed."""
    timed = "The graph alone"
    if results.frame:
        timed = f"Whole {results.frame} {results.pixels} frames"
    return [f"{timed}, host to host", *map(_described, results.bundles)]


def _described(bundle: Benched) -> str:
    batch = f"{bundle.batch} images of " if bundle.batch > 1 else ""
    return (
        f"Bundle '{bundle.name}': {bundle.model} on {batch}{', '.join(bundle.sizes)}, from {bundle.input}; "
        f"reading {' and '.join(bundle.outputs)}"
    )


def names(results: Results, row: Figures) -> dict[str, str]:
    """What tells a row from the others at its K, by column."""
    cells = {"bundle": row.bundle} if len(results.bundles) > 1 else {}
    cells["row"] = f"{row.name} {row.precision}"
    return cells | ({"size": row.size} if len({one.size for one in results.rows}) > 1 else {})


def cells(results: Results, row: Figures) -> dict[str, str | None]:
    """By column. Those up to K name the row."""
    times = {"ms": row.median_ms}
    if results.frame:
        times |= {"in": row.in_ms, "model": row.model_ms, "out": row.out_ms}
    times |= {"p95": row.p95_ms} | ({} if results.frame else {"IQR": row.iqr_ms}) | {"GPU ms": row.device_ms}
    mislabelled = None if row.label_agreement is None else 1 - row.label_agreement
    error = _figure(row.relative_l2, ".1e") or _figure(mislabelled, ".2%")
    every = {
        **names(results, row),
        "K": str(row.k),
        **{column: short(ms) for column, ms in times.items()},
        **({} if results.frame else {"img/s": short(row.images_per_second)}),
        "x eager": _figure(row.speedup_over_eager, ".2f"),
        "/ K=1": _figure(row.ratio_to_k1, ".2f"),
        "MB": _figure(row.peak_host_mb, ".0f"),
        "GPU MB": _figure(row.peak_gpu_mb, ".0f"),
        "load s": _figure(row.load_ms / 1e3, ".1f"),
        "error": error if row.passed else f"{error or 'NaN'} WRONG",
    }
    return {name: cell for name, cell in every.items() if results.hardware["gpu"] or "GPU" not in name}


def caveats(results: Results) -> Iterator[str]:
    """Each wrong row, each reason for which a row did not run, and the notes."""
    for row in results.rows:
        if not row.passed:
            which = f"{row.name} {row.precision} K={row.k} {row.size}{_of(results, row.bundle)}"
            yield f"WRONG: {which}: {'; '.join(row.failures)}"
    for reason in dict.fromkeys(row.reason for row in results.skipped):
        skipped = [row for row in results.skipped if row.reason == reason]
        which = ", ".join(dict.fromkeys(row.name for row in skipped))
        yield f"Not run: {which}{_of(results, *(row.bundle for row in skipped))}: {reason}"
    yield from results.notes


def _of(results: Results, *bundles: str) -> str:
    return f" of {' and '.join(dict.fromkeys(bundles))}" if len(results.bundles) > 1 else ""


def short(value: float | None) -> str | None:
    return _figure(value, ".2f" if (value or 0) < 100 else ".0f")


def _figure(value: float | None, style: str) -> str | None:
    return None if value is None else format(value, style)
