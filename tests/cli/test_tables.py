"""Every table fits the page, loses no word, and keeps each figure on one line."""

import re
import sys
from dataclasses import replace

import pytest
from rich.cells import cell_len

from phasebake.checks.validation import Check, Report
from phasebake.cli.output import print_table
from phasebake.cli.tables import print_benchmark, print_checks
from phasebake.evaluation.bench.results import Benched, Figures, Results
from phasebake.exporter.bundling.writer import write_manifest
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import PlanChange
from phasebake.runtime.verify.agreement import Agreement
from tests.support import doubles

INTERVAL = "+12.34 [+10.12, +14.56]"
LONGEST_GRAPH = {"k": 16, "refine": 0.25, "scale": 0.75, "size": (2048, 2048)}


def fitting_lines(text, width=100):
    lines = text.splitlines()
    assert max(map(cell_len, lines)) <= width, text
    return lines


def rules(lines):
    return [line for line in lines if set(line) == {"-"}]


def test_a_table_that_fits_has_a_line_a_row_and_its_text_is_not_markup(capsys):
    print_table(("class", "IoU"), [("[red]sky[/]", "91.20"), ("道路", None)], "Title")
    assert capsys.readouterr().out.splitlines() == [
        "Title",
        "class        IoU",
        "-------------------",
        "[red]sky[/]  91.20",
        "道路         -",
        "",
    ]


def test_text_wraps_at_spaces_and_figures_do_not(capsys):
    words = [f"word{number}" for number in range(40)]
    print_table(("method", "change", "also", "again"), [(" ".join(words), *[INTERVAL] * 3)], "title " * 30)
    lines = fitting_lines(capsys.readouterr().out)
    assert [word for line in lines for word in line.split() if word.startswith("word")] == words
    assert sum(line.count(INTERVAL) for line in lines) == 3 and len(rules(lines)) == 1


def test_too_many_columns_go_on_in_a_table_that_names_the_rows_again(capsys):
    figures = [f"{number}.125 ms" for number in range(100, 120)]
    print_table(("row", "K", *["time"] * 20), [("tensorrt", "K=4", *figures)], keys=2)
    lines = fitting_lines(capsys.readouterr().out)
    rows = [re.split("  +", line) for line in lines if " ms" in line]
    assert len(rows) == len(rules(lines)) == 3 and all(row[:2] == ["tensorrt", "K=4"] for row in rows)
    assert [cell for row in rows for cell in row[2:]] == figures


@pytest.mark.parametrize("word", ["/models" * 30, "道路" * 60])
def test_a_word_longer_than_the_page_is_cut_and_not_lost(word, capsys):
    print_table(("file", "change"), [(word, INTERVAL)])
    _, _, *lines, _ = fitting_lines(capsys.readouterr().out)
    assert "".join(line.split()[0] for line in lines) == word and lines[0].endswith(INTERVAL)


@pytest.mark.parametrize(("terminal", "width"), [(60, 60), (200, 100)])
def test_only_a_narrower_terminal_changes_the_page(terminal, width, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(terminal))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_table(("why",), [("some text " * 30,)])
    assert rules(fitting_lines(capsys.readouterr().out, width)) == ["-" * width]


@pytest.mark.parametrize(("width", "tables", "passed"), [(100, 1, True), (100, 1, False), (80, 2, True)])
def test_a_benchmark_on_a_gpu_keeps_every_figure_whole(width, tables, passed, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    row = Figures(
        **{"name": "eager-batched", "k": 16, "size": "2048x2048", "precision": "fp16", "device": "gpu"},
        **{"median_ms": 98.76, "p95_ms": 123.45, "iqr_ms": 11.22, "device_ms": 97.65},
        **{"images_per_second": 10.13, "speedup_over_eager": 12.34, "ratio_to_k1": 15.67},
        **{"peak_host_mb": 12345, "peak_gpu_mb": 23456, "load_ms": 123400, "first_run_ms": 1, "runs": 9},
        **{"relative_l2": 1.2e-3, "label_agreement": None, "passed": passed, "failures": (), "round_ms": ()},
    )
    hardware = {"cpu": "Intel(R) Xeon(R) Platinum 8480+ " * 3, "gpu": "NVIDIA RTX 6000 Ada Generation"}
    versions = {f"library-{number}": "10.13.3.9" for number in range(12)}
    about = Benched(name="", model="owner/" * 30, sizes=(row.size,), input="bgr", batch=1, outputs=("dense",))
    timed = {"bundles": (about,), "outputs": about.outputs, "rows": (row,), "skipped": (), "notes": ()}
    print_benchmark(Results(hardware=hardware, versions=versions, **timed))
    printed = capsys.readouterr().out
    assert len(rules(fitting_lines(printed, width))) == tables
    figures = "16 98.76 123 11.22 97.65 10.13 12.34 15.67 12345 23456 123.4 1.2e-03"
    assert set(figures.split()) <= set(printed.split())


def test_a_check_of_the_longest_graph_shows_its_raised_gate(segmentation_bundle, capsys):
    graph = Bundle(segmentation_bundle).find_graph(4, (60, 90), "fp16", "portable")
    agreement = Agreement(1.4e-2, 1.2e-2, 0.34, 0, 0, 0.9876, ())
    check = Check(graph.model_copy(update=LONGEST_GRAPH), "ort-cpu", agreement, rounded=True)
    print_checks(Report((check, replace(check, graph=graph)), ()))
    lines = fitting_lines(capsys.readouterr().out)
    figures = "ort-cpu, true fp16 1.2e-02 1.4e-02 3.4e-01 98.76% pass"
    assert sum(" ".join(line.split()).endswith(figures) for line in lines) == 2


def test_inspect_keeps_file_names_whole(own_bundle, cli):
    bundle = Bundle(own_bundle)
    plan, _ = doubles.add_engines(bundle, version="10.13.3.9", gpu="sm120", fused_attention=2)
    long_name = "k16-2048x2048-bf16-tensorrt-sm120-0123456789ab"
    for suffix in (".plan", ".json"):
        plan.with_suffix(suffix).rename(plan.with_name(long_name + suffix))
    change = PlanChange(
        precision="fp16",
        where="residual stream, LayerNorm",
        change="output computed at 1/1024 scale (exact)",
        reason="the fusion's inputs reach 1.2e+05, and in fp16 they alone cause an error of 3.4e-02",
    )
    graphs = bundle.manifest.graphs
    (own_bundle / "manifest.json").unlink()
    write_manifest(own_bundle, bundle.manifest.model_copy(update={"precision_plan": (change,)}))
    tables = cli("inspect", own_bundle).out.partition("\n\n")[2]
    assert len(rules(fitting_lines(tables))) == 4
    whole = {f"{long_name}.plan", "1.2e+05,", "3.4e-02", "1x5x60x90,", *(graph.path for graph in graphs)}
    assert whole <= set(tables.split())


def test_tritons_table_names_many_gpus(own_bundle, cli, tmp_path):
    bundle, names = (
        Bundle(own_bundle),
        {"sm86": "RTX A6000", "sm89": "RTX 6000 Ada", "sm90": "H100 80GB HBM3"},
    )
    for gpu, name in names.items():
        for plan in doubles.add_engines(bundle, gpu=gpu, gpu_name=f"NVIDIA {name}"):
            for suffix in (".plan", ".json"):
                plan.with_suffix(suffix).rename(plan.with_name(f"{plan.stem}-{gpu}{suffix}"))
    table = cli("triton", own_bundle, "--out", tmp_path / "models").out.partition("\n\n")[0]
    assert len(rules(fitting_lines(table))) == 1 and all(table.count(gpu) == 2 for gpu in names)
