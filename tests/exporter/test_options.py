"""What goes with what, and how soon each refusal comes. Nothing here is exported."""

import inspect

import pytest
from torch import nn

from phasebake.exporter import export
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.options import ExportOptions
from phasebake.exporter.pipeline import load
from phasebake.runtime import InputError
from tests.support.fusion_cases import fresh, save
from tests.support.models import tiny

HEAD = {"head": __file__}
OWN = {"patch_size": 14, "size": "42x56"}


def variants_of(backbone, **keywords):
    options = ExportOptions(backbone, **keywords)
    return options.variants(load(options))


def test_export_shows_the_options_as_its_parameters():
    assert inspect.signature(export).parameters == inspect.signature(ExportOptions).parameters
    with pytest.raises(TypeError, match="sise"):
        export("dinov2", sise="64x64")


def test_options_read_as_people_type_them():
    assert ExportOptions("x", k=" 4, 1,4,").ks == [1, 4]
    assert ExportOptions("x", size="360X480, 512 x 512,224").sizes == [(360, 480), (512, 512), (224, 224)]
    for size in ((360, 480), [[360, 480]]):
        assert ExportOptions("x", size=size).sizes == [(360, 480)]
    assert [ExportOptions("x", frame=frame).sizes for frame in ("1080x1920", 320)] == [
        [(288, 512)],
        [(320, 320)],
    ]
    for phases in (" 0,0  7,3", [[0, 0], (7, 3)]):
        assert ExportOptions("x", phases=phases).listed_phases == ((0, 0), (7, 3))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"k": 3}, "K must be among"),
        ({"phases": "0,0 0,0"}, "listed twice"),
        *(({"phases": bad}, "not a list of phases") for bad in ("0,0,7", "", "0,0;7,3", [(0.5, 0)], 7)),
        ({"size": "9000x9000"}, "too large"),
        ({"size": "360,480"}, "one size or two"),
        ({"size": "big"}, "HEIGHTxWIDTH"),
        ({"precision": "int4"}, "--precision must be fp16, bf16, fp32 or int8"),
        ({"input": "bgr-chw"}, "--input must be"),
        ({"input": "nv12"}, "give --yuv"),
        ({"input": "bgr", "yuv": "bt709"}, "is for nv12 and yuyv"),
        ({"input": "nv12", "yuv": "bt709", "frame": "1081x1920"}, "even height and width"),
        ({"input": "yuyv", "yuv": "bt601", "size": "224x225"}, "even width"),
        *(({"frame": frame}, "sides run from 16 to 8192") for frame in ("0x640", "9000x640")),
        ({"frame": "720x1280", "size": "224x224,448x448"}, "one --size"),
        *(({"rolling": True} | one, "averages on the host") for one in ({"frame": 640}, {"input": "bgr"})),
        ({"task": "detection"}, "--task must be"),
        ({"depth_average": "bins"}, "--depth-average must be depth or logits"),
        ({"depth_range": "10,1"}, "not a depth range"),
        ({"outputs": "logits"}, "--outputs for any task"),
        ({"class_names": "sky"}, "a list with a name for each class"),
        ({"bit_depth": 4}, "--bit-depth"),
        ({"batch": 0}, "--batch must be"),
        ({"max_batch": 65}, "--max-batch must be"),
        ({"output_stride": 0}, "--output-stride must be"),
        ({"phase_chunk": 1.5}, "--phase-chunk must be"),
        ({"patch_size": 0}, "--patch-size must be"),
        ({"head": "absent.pth"}, "no head file"),
        ({"fusion": "latice"}, "neither a file nor one of"),
        *(({"refine": share}, "above 0 and at most 4") for share in (0, 50, float("nan"))),
        ({"scale": 0}, "from 0.25 to 4"),
        ({"scale": 3, "size": "1024x1024"}, "at scale 3 is too large"),
        ({"k": 4, "phases": "0,0"}, "--k or --phases, not both"),
        ({"batch": 2, "max_batch": 4}, "--max-batch, not both"),
        ({"gpu": "sm89", "engines": False}, "cannot go with --no-engines"),
        ({"store_images": True}, "none were given"),
        ({"refine": 1}, "--refine is for segmentation"),
        (HEAD | {"refine": 1, "k": 4, "rolling": True}, "--refine cannot go with"),
        (HEAD | {"refine": 1, "fusion": "local-variance"}, "--refine cannot go with"),
        (HEAD | {"refine": 1, "outputs": "variance"}, "--refine cannot go with"),
        ({"fusion": "local-variance", "outputs": "variance"}, "cannot go with --fusion"),
        ({"rolling": True, "fusion": "local-variance"}, "needs the uniform mean"),
        ({"rolling": True, "depth_average": "logits"}, "needs the uniform mean"),
        ({"rolling": True, "k": 1}, "needs a K above 1"),
        ({"rolling": True, "phases": "3,3"}, "needs a K above 1"),
        (HEAD | {"task": "descriptors"}, "cannot go with --head"),
        ({"class_names": ["sky"], "task": "depth"}, "are for segmentation"),
        ({"task": "depth"}, "an nn.Module of your own"),
        ({"class_names": ["sky"]}, "an nn.Module of your own"),
        ({"mean": 0.5, "std": 0.5}, "go with a loaded model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_needs_no_model_is_refused_as_the_options_are_made(keywords, message):
    with pytest.raises(InputError, match=message):
        ExportOptions("nobody/nothing", **keywords)


def test_a_state_dict_is_refused():
    with pytest.raises(InputError, match="state dict has no architecture"):
        ExportOptions(nn.Linear(1, 1).state_dict())


def test_k_is_a_trained_fusions_own(tiny_backbone, tiny_head, tmp_path):
    lattice = save(fresh(load_model(tiny_backbone, tiny_head), "lattice", 2), tmp_path / "lattice")
    assert ExportOptions("x", fusion=lattice).ks == [2]
    with pytest.raises(InputError, match="trained for K=2, not K=1"):
        ExportOptions("x", fusion=lattice, k="1,2")


@pytest.mark.parametrize(
    ("model_type", "keywords", "message"),
    [
        ("dinov2", {"depth_range": "1,10"}, "need a depth head"),
        ("eomt", HEAD, "--head needs a known backbone.*own head"),
        ("eomt", {"fusion": "local-variance"}, "--fusion needs a known backbone"),
        ("depth_anything", {"depth_average": "logits"}, "--depth-average logits needs"),
    ],
)
def test_what_the_kind_of_model_tells_is_refused_before_its_weights(model_type, keywords, message, tmp_path):
    (tmp_path / "config.json").write_text(f'{{"model_type": "{model_type}"}}')
    with pytest.raises(InputError, match=message):
        variants_of(tmp_path, **keywords)


@pytest.mark.parametrize(
    ("make", "keywords", "message"),
    [
        ("dinov2", {"phases": "0,0 14,0"}, "outside the patch"),
        ("dinov2", {"frame": "4320x7680", "output_stride": 1}, "limit is 2 GiB"),
        ("dinov2", {"frame": 8192, "output_stride": 64, "max_batch": 11}, r"11 frames.*2\^31"),
        ("dinov2", {"size": "0x64"}, "too small"),
        ("dinov3", {"size": "8x8"}, "too small.*32x32"),
        ("dinov3", {"size": "16x64"}, "too small.*32x32"),
        ("dinov2", {"scale": 0.25, "size": "40x40"}, "from 112x112 up"),
        ("dinov2", {"outputs": "labels"}, "--outputs for descriptors"),
        ("dinov2", {"size": "2048x2048", "batch": 8, "output_stride": 1}, "limit is 2 GiB.*--output-stride"),
        ("dinov2", {"patch_size": 16}, "patch size is 14, not 16"),
        ("dinov2", {"mean": 0.5}, "both mean and std"),
        ("dinov2", {"task": "depth"}, "an nn.Module of your own"),
        (tiny.make_eomt, {"depth_range": "1,10"}, "need a depth model"),
        (tiny.make_eomt, {"task": "descriptors"}, "is for a backbone alone"),
        (lambda: load_model(tiny.make_eomt()), {"refine": 1}, "--refine needs a known backbone"),
        (lambda: tiny.PatchMean(14), {}, "give its patch_size"),
        (lambda: tiny.PatchMean(14), OWN | HEAD, "--head needs a known backbone"),
        (lambda: tiny.PatchMean(14), OWN | {"depth_range": "1,10"}, "takes no --depth-range"),
        (lambda: tiny.PatchMean(14), OWN | {"precision": "int8"}, "traced whole"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_suit_the_model_is_refused(make, keywords, message):
    with pytest.raises(InputError, match=message):
        variants_of(tiny.make_backbone(make) if isinstance(make, str) else make(), **keywords)


def test_a_segmentation_head_takes_no_depth_range(tiny_backbone, tiny_head):
    with pytest.raises(InputError, match="need a depth model, and this gives segmentation"):
        variants_of(tiny_backbone, head=tiny_head, depth_range="1,10")


def test_only_classes_that_compete_are_refined(tiny_backbone, tiny_head, depth_head, tmp_path):
    (variant,) = variants_of(tiny_backbone, head=tiny_head, refine=1)
    assert (variant.k, variant.refine, variant.outputs) == (1, 1, ("dense", "labels"))
    one_logit = tiny.save_meta_head(tmp_path / "head.pth", classes=1)
    for head, message in ((depth_head, "this model gives depth"), (one_logit, "has one logit")):
        with pytest.raises(InputError, match=message):
            variants_of(tiny_backbone, head=head, refine=1)


def test_there_is_a_variant_for_each_size_k_and_rolling_phase(tiny_backbone):
    variants = variants_of(tiny_backbone, k="1,2", size="28x42,42x28", rolling=True, max_batch=3)
    assert [(v.name, v.batch, v.variable_batch, v.stride) for v in variants] == [
        *((f"k{k}-{size}", 3, True, 4) for size in ("28x42", "42x28") for k in (1, 2)),
        *((f"k2-phase{phase}-{size}", 1, False, 4) for size in ("28x42", "42x28") for phase in (0, 1)),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--k", "3"), "K must be among"),
        (("--outputs", "labels"), "--outputs for descriptors"),
        (("--images", "absent.png"), "absent.png"),
        (("--gpu", "sm87"), "the device"),
    ],
)
def test_the_command_gives_one_message_and_writes_nothing(cli, tiny_backbone, tmp_path, flags, message):
    finished = cli("export", "--backbone", tiny_backbone, "--out", tmp_path / "b", *flags)
    last = finished.err.splitlines()[-1]
    assert finished.status == 2 and last.startswith("error: ") and message in last
    assert list(tmp_path.iterdir()) == []
