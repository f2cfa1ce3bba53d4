"""Real engines, built by TensorRT-RTX with no GPU."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from phasebake.common.progress import no_progress
from phasebake.engines.build import GraphToBuild, build_engines, cached_or_built
from phasebake.engines.kernel_counts import count_kernels
from phasebake.engines.targets import BuildTarget, resolve_targets
from phasebake.exporter import export
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.engine_store import engines_in
from phasebake.runtime.errors import InputError, PhasebakeError
from tests.engines.serving.test_single_file import resealed
from tests.support.models import tiny
from tests.support.tensorrt_rules import assert_keeps_the_rules

pytestmark = pytest.mark.slow

JETPACK_6 = BuildTarget(builder="tensorrt", version="10.3.0", gpu="sm87")


def wide_backbone():
    """TensorRT fuses attention only at a real head width."""
    return tiny.make_backbone("dinov3", hidden_size=128)


@pytest.fixture(scope="module")
def built(made_once):
    def make(folder):
        folder.mkdir(exist_ok=True)
        head = tiny.save_meta_head(folder / "head.pth", width=128)
        export(wide_backbone(), head=head, k=2, size="64x96", out=folder / "bundle", gpu="sm89")

    return made_once("built", make) / "bundle"


@pytest.fixture
def bundle(built, tmp_path):
    return Bundle(shutil.copytree(built, tmp_path / "bundle"))


def builds(bundle, targets, *cache):
    """How many of its engines reach the builder."""
    steps = []
    assert all(engine.is_intact() for engine in build_engines(bundle, targets, *cache, progress=steps.append))
    return sum(step.startswith("Building") for step in steps)


def test_one_engine_for_any_batch_has_every_attention_fused(tmp_path):
    head = tiny.save_meta_head(tmp_path / "head.pth", width=128)
    options = {"size": "64x96", "refine": 0.5, "input": "float-nchw", "max_batch": 8, "gpu": "sm89"}
    (engine,) = export(wide_backbone(), head=head, out=tmp_path / "bundle", **options).engines
    assert engine.record.fused_attention == engine.record.attention_blocks == 4
    assert_keeps_the_rules(tmp_path / "bundle")


def test_every_product_is_fp16_and_every_attention_is_fused(built):
    (engine,) = engines_in(built / "engines")
    assert set(engine.record.products) == {"HALF"}
    assert engine.record.fused_attention == engine.record.attention_blocks == 2
    assert engine.path.read_bytes().count(b"__global__ void _gemm_mha") == 2


def test_a_network_that_is_not_fp16_is_refused(descriptor_bundle, tmp_path):
    bundle, (target,) = Bundle(descriptor_bundle), resolve_targets(gpus="sm86")
    exact = bundle.find_graph(4, (60, 90), "fp32", "portable")
    mislabelled = GraphToBuild(
        exact.model_copy(update={"precision": "fp16"}), "0", lambda: bundle.graph_file(exact)
    )
    with pytest.raises(PhasebakeError, match="has no fp16 product"):
        cached_or_built(mislabelled, target, tmp_path, False, no_progress)
    assert not list(tmp_path.glob("*.plan"))


def test_a_moved_bundle_builds_from_another_folder(built, tmp_path, monkeypatch, cli):
    moved = shutil.copytree(
        built, tmp_path / "a folder é" / "moved", ignore=shutil.ignore_patterns("engines")
    )
    assert all(graph.stat().st_size < 200_000 for graph in moved.glob("graphs/*.onnx")), (
        "weights are external"
    )
    monkeypatch.chdir(tmp_path)
    assert cli("build", "a folder é/moved", "--gpu", "sm75").status == 0
    (engine,) = cli("inspect", moved, "--json").json["engines"]
    assert (engine["k"], engine["size"], engine["precision"]) == (2, "64x96", "fp16")
    assert (engine["gpu"], engine["builder"], engine["fused_attention"]) == ("sm75", "rtx", 2)
    assert (moved / engine["path"]).stat().st_size > 100_000


def test_a_tensor_past_the_limit_is_named_before_any_work(tmp_path, gpu_double):
    """The double is TensorRT 10.3."""
    six_heads = tiny.make_backbone("dinov2", hidden_size=48, num_attention_heads=6)
    with pytest.raises(InputError, match=r"2\.8e\+09 elements.*--phase-chunk 1"):
        export(six_heads, size="1024x2048", out=tmp_path / "bundle")


def test_build_refuses_only_the_versions_with_the_limit(bundle):
    path = bundle.root / "manifest.json"
    manifest = json.loads(path.read_text())
    portable = next(graph for graph in manifest["graphs"] if graph["target"] == "portable")
    assert portable["largest_tensor"] >= 2 * 2 * 40**2, "intermediates count"
    portable["largest_tensor"] = 2**31
    path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"before 10\.11"):
        build_engines(Bundle(bundle), [JETPACK_6])
    assert build_engines(Bundle(bundle), resolve_targets(gpus="sm89"))


def test_the_cache_is_reused_until_version_gpu_or_plan_changes(bundle):
    (target,) = resolve_targets(gpus="sm89")
    (engine,) = engines_in(bundle.root / "engines")
    assert builds(bundle, [target]) == 0
    others = [target.model_copy(update=change) for change in ({"version": "9.9"}, {"gpu": "sm86"})]
    assert builds(bundle, others) == 2
    engine.path.write_bytes(b"damaged")
    assert builds(bundle, [target]) == 1


def test_other_weights_are_built_again_beside_the_first(bundle):
    weights = bundle.root / "graphs/weights-fp16.bin"
    weights.write_bytes(b"\0\0" + weights.read_bytes()[2:])
    assert builds(resealed(bundle), resolve_targets(gpus="sm89")) == 1
    assert len(list(bundle.root.glob("engines/*.plan"))) == 2


def test_two_builds_at_once_make_one_whole_engine(bundle, tmp_path):
    targets, cache = resolve_targets(hardware_compatible=True, builder="rtx"), tmp_path / "cache"
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(lambda _: builds(bundle, targets, cache), range(2))) == 1
    assert [engine.record.gpu for engine in engines_in(cache)] == ["sm80+"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--gpu", "sm87"], 2, "copy the bundle to the device"),
        (["--gpu", "rtx4090"], 2, "not a compute capability"),
        (["--builder", "tensorrt", "--gpu", "sm89"], 2, "only for the local GPU"),
        (["--builder", "trtexec"], 2, "tensorrt or rtx"),
        (["--gpu", "sm89", "--version-compatible"], 2, "needs standard TensorRT"),
        (["--builder", "rtx"], 1, "--gpu sm89"),
    ],
)
def test_a_build_that_cannot_work_says_what_would(built, cli, no_gpu, flags, status, message):
    finished = cli("build", built, *flags)
    assert (finished.status, message in finished.err) == (status, True), finished.err


def test_polygraphy_passes_the_right_graph_and_fails_a_wrong_one(built, tmp_path, cli):
    printed = shlex.split(cli("references", built, "--out", tmp_path).out)
    assert printed[:2] == ["polygraphy", "run"]
    # With no GPU, ONNX Runtime takes TensorRT's place in the printed command.
    arguments = [word.replace("--trt", "--onnxrt") for word in printed[1:] if word != "--strongly-typed"]

    def polygraphy():
        command = [sys.executable, Path(sys.executable).with_name("polygraphy"), *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONUTF8": "1"})

    assert "PASSED" in polygraphy().stdout.splitlines()[-1]
    from polygraphy.json import load_json, save_json

    (feed,) = load_json(str(tmp_path / "inputs.json"))
    save_json([{"image": feed["image"][:, :, ::-1].copy()}], str(tmp_path / "inputs.json"))
    assert polygraphy().returncode != 0


def test_references_leave_the_users_own_polygraphy_files(built, tmp_path, cli):
    from polygraphy.json import save_json

    save_json([{"image": tiny.photos((64, 96), 1)}], str(path := tmp_path / "inputs.json"))
    before = path.read_bytes()
    assert "would replace" in cli("references", built, "--out", tmp_path).err
    assert path.read_bytes() == before and not (tmp_path / "outputs.json").exists()


def test_kernels_are_counted_from_the_last_list_in_the_log():
    names = ("__myl_CastMulAdd_myl0_0", "_gemm_mha_v2_myl0_1", "__myl_MoveCast_myl0_2", "node_matmul_myl0_3")
    listed = "Layers:\n" + "".join(f"Name: {name}, LayerType: kgen, Inputs: []\n" for name in names)
    counts = count_kernels(["Layers:\nName: early, LayerType: kgen", listed, "Done"])
    assert (counts.kernels, counts.fused_attention, counts.copies) == (4, 1, 1)
    assert count_kernels(["Done"]) is None


def test_rtx_says_why_turing_cannot_have_an_fp32_product(descriptor_bundle, tmp_path):
    with pytest.raises(PhasebakeError, match=r"no FP32 product on Turing.*--builder tensorrt"):
        build_engines(Bundle(descriptor_bundle), resolve_targets(gpus="sm75"), tmp_path)


@pytest.mark.parametrize("capability", [(8, 7), (9, 0)])
def test_rtx_does_not_build_for_a_local_gpu_that_it_lacks(built, cli, gpu_double, monkeypatch, capability):
    monkeypatch.delitem(sys.modules, "tensorrt")
    gpu_double.cuda.gpu.major, gpu_double.cuda.gpu.minor = capability
    finished = cli("build", built)
    assert (
        finished.status == 1
        and "It needs standard TensorRT" in finished.err
        and "tensorrt-cu13" in finished.err
    )
