"""A result replaces only its own earlier self."""

import json
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasebake.predict.results.drafts import Draft, staged
from phasebake.predict.results.naming import name_jobs
from phasebake.predict.results.records import describe_input
from phasebake.predict.results.writers import SUFFIXES

STEMS = ["a", "a.variance", "a-png", "x-a-png"]
WRITTEN = [".labels.png", ".npy", ".variance.npy"]


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    runs=st.lists(st.sets(st.sampled_from(STEMS), min_size=1), min_size=2, max_size=4),
    own=st.sets(st.tuples(st.sampled_from(STEMS), st.sampled_from([*WRITTEN, ".result.json"]))),
)
def test_runs_at_once_keep_every_result_and_every_file_of_the_users(tmp_path_factory, runs, own):
    root = tmp_path_factory.mktemp("runs")
    (out := root / "out").mkdir()

    def add_own_files():
        for stem, suffix in own:
            (out / (stem + suffix)).write_text("mine")

    named = threading.Barrier(len(runs), add_own_files)

    def run(index):
        (folder := root / str(index) / "x").mkdir(parents=True)
        sources = [folder / f"{stem}.png" for stem in sorted(runs[index])]
        for source in sources:
            source.touch()
        jobs = name_jobs(sources, out, SUFFIXES)
        named.wait()  # so each has chosen its names in an empty folder
        for job in jobs:
            with staged(draft := Draft(job, describe_input(job.source), {})) as hidden_path:
                for suffix in WRITTEN:
                    hidden_path(suffix).write_text(f"{job.source}{suffix}")
            yield draft.job

    with ThreadPoolExecutor(len(runs)) as pool:
        jobs = [job for done in pool.map(lambda index: list(run(index)), range(len(runs))) for job in done]
    for job in jobs:
        assert job.is_done({})
        assert [job.path(suffix).read_text() for suffix in WRITTEN] == [f"{job.source}{s}" for s in WRITTEN]
    own_names = {stem + suffix for stem, suffix in own}
    assert all((out / name).read_text() == "mine" for name in own_names)
    assert len(list(out.iterdir())) == len(own_names) + 4 * sum(map(len, runs))


@pytest.mark.slow
def test_two_commands_at_once_into_one_folder(segmentation_bundle, save, tmp_path):
    for folder in "xy":
        for index in range(20):
            save(f"{folder}/{index}.png")
    command = [sys.executable, "-m", "phasebake.cli", "predict", segmentation_bundle, "--backend", "ort-cpu"]
    runs = [subprocess.Popen([*command, tmp_path / "in" / f, "--out", tmp_path / "out"]) for f in "xy"]
    assert [run.wait() for run in runs] == [0, 0]
    records = [json.loads(path.read_text()) for path in tmp_path.glob("out/*.result.json")]
    assert (
        len({record["input"]["path"] for record in records})
        == len(list(tmp_path.glob("out/*.labels.png")))
        == 40
    )


def test_the_users_own_array_beside_an_earlier_result_is_kept(predict, save, tmp_path):
    image = save("p.png")
    predict(image)
    np.save(tmp_path / "out/p.npy", [1, 2, 3])
    assert "is written as p-png" in predict(image, "--npy").err
    assert np.load(tmp_path / "out/p.npy").tolist() == [1, 2, 3]
    assert predict(image, "--npy", "--resume", "--json").json["skipped"][0]["name"] == "p-png"


def test_an_array_of_an_earlier_run_stays_that_results_own(predict, save):
    image = save("p.png")
    runs = [predict(image, "--json", *flags).json["written"] for flags in (["--npy"], [], [], ["--npy"])]
    assert all(first == second for first, second in pairwise(runs))


def test_a_full_disk_is_named_and_keeps_the_earlier_result(predict, save, tmp_path):
    image = save("a.png")
    predict(image, "--npy")
    before = {path: path.read_bytes() for path in tmp_path.glob("out/*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        finished = predict(image, "--npy", "--k", 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert finished.status == 1 and f"error: {tmp_path / 'out/a.*'}: File too large." in finished.err
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
