"""An export prints a few lines, and hides nothing that fell short."""

import re
from dataclasses import replace

import pytest

from phasebake.checks.validation import CHOICE_NOTE, Check, Report
from phasebake.cli.export_summary import agreement_lines, print_export
from phasebake.engines.inventory import list_engines
from phasebake.exporter.pipeline import Exported
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.agreement import Agreement
from tests.support import doubles


@pytest.fixture
def check(segmentation_bundle):
    def make(precision, gate, error=None, labels=None, failures=()):
        graph = Bundle(segmentation_bundle).find_graph(4, (60, 90), precision, "ort")
        return Check(graph, "ort-cpu", Agreement(gate, error, None, None, None, labels, failures))

    return make


@pytest.mark.slow
def test_an_export_logs_its_steps_and_prints_a_few_lines(tiny_backbone, tmp_path, cli, no_gpu, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finished = cli("export", "--backbone", tiny_backbone, "--k", 1, "--size", "28x28", "--out", "my bundle")
    assert re.search(r"^\[ *\d+ s\] Tracing", finished.err, re.MULTILINE)
    lines = finished.out.splitlines()
    assert finished.status == 0 and len(lines) <= 8, lines
    assert (
        lines[0].startswith("Wrote my bundle: descriptors") and "K=1 at 28x28, in fp16 and fp32" in lines[1]
    )
    assert "phasebake build 'my bundle'" in finished.out
    told = re.fullmatch(r"All 3 graphs agree .* error: (\S+) in fp16 \(gate 1e-02\)\.", lines[2])
    checks = cli("validate", "my bundle", "--backend", "ort-cpu", "--true-arithmetic", "--json").json[
        "checks"
    ]
    assert told[1] == f"{max(check['relative_l2'] for check in checks):.1e}"


def test_the_worst_error_is_the_one_nearest_its_gate(check):
    (line,) = agreement_lines(Report((check("fp16", 1e-2, 2e-3), check("fp32", 1e-4, 9e-5)), ()))
    assert line.endswith("9.0e-05 in fp32 (gate 1e-04).")


def test_labels_alone_are_told_against_their_own_gate(check):
    (line,) = agreement_lines(Report((check("fp16", 1e-2, labels=0.96), check("fp32", 1e-4, labels=1.0)), ()))
    assert line.endswith("96.00% in fp16 (gate 95.0%).")


def test_a_skip_a_failure_a_raised_gate_and_an_unfused_attention_are_all_told(check, own_bundle, capsys):
    doubles.add_engines(Bundle(own_bundle), fused_attention=1)
    raised, failed = check("fp16", 1.4e-2, 1e-3), check("fp32", 1e-4, 5e-5, failures=("a phase is missing",))
    report = Report((raised, failed, replace(failed, agreement=None, skipped="needs 9 GB")), (CHOICE_NOTE,))
    print_export(Exported(own_bundle, report, tuple(list_engines(Bundle(own_bundle))), None))
    printed = capsys.readouterr().out
    for part in (
        "1 of 3 graphs agree",
        "fp16 gate was raised from 1e-02 to as much as 1.40e-02",
        CHOICE_NOTE,
        "a phase is missing",
        "skipped: needs 9 GB",
        "2 engines for sm89, with fused attention in 2 of 4 blocks",
    ):
        assert part in printed
