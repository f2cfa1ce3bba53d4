"""Store what the importable phasebake writes and offers, in a new folder. README.md says when and how.

It uses the command line and the public names alone, so that it runs on later releases.
"""

import hashlib
import inspect
import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

REPOSITORY, REVISION = "phasebake-tests/tiny-dinov2", "1" * 40
SIZE, PHOTO_TIME_NS = (28, 42), 10**18
FUSIONS = {"lattice": "segmentation", "tuned-spatial": "segmentation", "gated-residual": "depth"}
_PLAIN = ["--k", "2", "--precision", "fp32"]
_SEGMENTS = ["--head", "segmentation-head.safetensors"]
EXPORTS = {
    "segmentation": [*_SEGMENTS, "--k", "1,4", "--outputs", "variance"],
    "depth": ["--head", "depth-head.safetensors", *_PLAIN],
    **{
        name: ["--head", f"{task}-head.safetensors", "--fusion", f"{name}.safetensors", *_PLAIN]
        for name, task in FUSIONS.items()
    },
    "int8": [*_SEGMENTS, "--k", "2", "--precision", "int8"],
    "refined": [*_SEGMENTS, "--refine", "1", "--scale", "1.5", "--precision", "fp32"],
    "any-batch": [*_SEGMENTS, *_PLAIN, "--max-batch", "3", "--input", "float-nchw"],
}
# Of the others, only the results are kept.
BUNDLES = ("segmentation", "lattice", "int8", "refined", "any-batch")
EXPORT_FLAGS = ["--backbone", REPOSITORY, "--size", "28x42", "--images", "data/images/0.png", "--no-engines"]
EVAL_FLAGS = ["--images", "data/images", "--labels", "data/labels", "--backend", "ort-cpu", "--json"]
PREDICT_FLAGS = ["--npy", "--backend", "ort-cpu"]
# The Python names that the user docs show.
DOCUMENTED = {
    "runtime": "PhasebakeError InputError BundleError BackendUnavailable CheckFailed "
    "Predictor.load Predictor.__call__ Predictor.batch Predictor.rolling Predictor.close Predictor.__enter__ "
    "Result.to_pixels Rolling.__call__ Rolling.reset",
    "exporter": "export",
    "training": "fit_fusion",
}


def describe_commands():
    """Each command's arguments and flags, with what a caller relies on."""
    import typer.main

    root = typer.main.get_command(import_module("phasebake.cli.app").create_app())
    return {
        name: {
            spelling: {"required": p.required, "default": str(p.default)}
            for index, p in enumerate(command.params)
            for spelling in (
                [*p.opts, *p.secondary_opts] if p.param_type_name == "option" else [f"argument {index}"]
            )
        }
        for name, command in {"": root, **root.commands}.items()
    }


def describe_names():
    """Each function's parameters, and each error's bases."""
    described = {}
    for package, names in DOCUMENTED.items():
        for name in names.split():
            thing = resolve_name(f"phasebake.{package}:{name}")
            described[f"phasebake.{package}.{name}"] = (
                [f"is a {base.__name__}" for base in thing.__mro__[1:]]
                if inspect.isclass(thing)
                else _parameters(thing)
            )
    return described


def _parameters(function):
    """Positional ones carry their place, since a caller may rely on it."""
    described = []
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        default = "" if p.default is p.empty else f"={getattr(p.default, '__name__', repr(p.default))}"
        described.append(f"{'*' if p.kind is p.KEYWORD_ONLY else place} {p.name}{default}")
    return described


def write_inputs(out):
    from tests.support.clips import write_clip
    from tests.support.models import tiny
    from tests.support.scenes import save, write_scenes

    tiny.save_backbone(tiny.make_backbone("dinov2", hidden_size=16, image_size=42), out / "backbone")
    settings = {"image_mean": [0.5, 0.45, 0.4], "image_std": [0.25, 0.2, 0.3]}
    (out / "backbone/preprocessor_config.json").write_text(json.dumps(settings) + "\n")
    write_scenes(out / "data", 6, size=SIZE)
    (out / "data/classes.txt").write_text("red,220,40,40\ngreen,40,200,60\nblue,50,60,230\n")
    clip = write_clip(out / "clip.mp4", list(tiny.photos(SIZE, 2)))
    for path in (clip, save(out / "photo.png", tiny.photo(SIZE))):
        os.utime(path, ns=(PHOTO_TIME_NS, PHOTO_TIME_NS))


def write_files(out, scratch):
    # A backbone in the hub's cache is recorded by its id, which any machine can look up.
    cached = scratch / "hub" / f"models--{REPOSITORY.replace('/', '--')}"
    shutil.copytree(out / "backbone", cached / "snapshots" / REVISION)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(REVISION)
    settings = {"HF_HUB_CACHE": str(cached.parent), "HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(scratch)}

    def phasebake(*arguments):
        command = [sys.executable, "-m", "phasebake.cli", *arguments]
        return subprocess.check_output(command, cwd=out, env=os.environ | settings)

    fit = ["--backbone", REPOSITORY, "--images", "data/images", "--steps", "40", "--device", "cpu"]
    classes = ["--labels", "data/labels", "--classes", "data/classes.txt"]
    phasebake("fit", *fit, "--task", "segmentation", *classes, "--out", "segmentation-head.safetensors")
    phasebake("fit", *fit, "--task", "depth", "--labels", "data/depth", "--out", "depth-head.safetensors")
    for name, task in FUSIONS.items():
        labels = ["--labels", "data/depth" if task == "depth" else "data/labels"]
        fusion = ["--fusion", name, "--k", "2", *(["--tuned-blocks", "1"] if "tuned" in name else [])]
        files = ["--head", f"{task}-head.safetensors", "--out", f"{name}.safetensors"]
        phasebake("fit-fusion", *fit, *labels, *fusion, *files)
    for name, flags in EXPORTS.items():
        phasebake("export", *EXPORT_FLAGS, *flags, "--out", f"bundles/{name}")
        phasebake("predict", f"bundles/{name}", "photo.png", *PREDICT_FLAGS, "--out", f"results/{name}")
        if name not in BUNDLES:
            shutil.rmtree(out / "bundles" / name)
    phasebake("build", "bundles/segmentation", "--gpu", "sm89")
    (out / "eval.json").write_bytes(phasebake("eval", "bundles/segmentation", *EVAL_FLAGS))
    phasebake("predict", "bundles/segmentation", "clip.mp4", *PREDICT_FLAGS, "--out", "results/segmentation")
    search = ["--task", "segmentation", "--max-latency-ms", "50", "--backend", "ort-cpu", "--json"]
    (out / "tune.json").write_bytes(phasebake("tune", *fit, *classes, *search, "--out", "tuned"))
    shutil.rmtree(out / "tuned")


def make_portable(out):
    for path in (*out.glob("results/*/*.result.json"), out / "eval.json", out / "tune.json"):
        path.write_text(path.read_text().replace(f"{out}/", ""))
    for lock in out.glob("bundles/*/engines/*.lock"):
        lock.unlink()
    # A plan is NVIDIA's format and code, so a note stands in for it. The record is ours.
    for plan in out.glob("bundles/*/engines/*.plan"):
        real = hashlib.sha256(plan.read_bytes()).hexdigest()
        plan.write_text("This stands in for a TensorRT-RTX plan.\n")
        record = plan.with_suffix(".json")
        record.write_text(record.read_text().replace(real, hashlib.sha256(plan.read_bytes()).hexdigest()))


def main(out):
    out.mkdir()
    write_inputs(out)
    with tempfile.TemporaryDirectory() as scratch:
        write_files(out, Path(scratch))
    make_portable(out)
    interface = {"commands": describe_commands(), "names": describe_names()}
    (out / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
