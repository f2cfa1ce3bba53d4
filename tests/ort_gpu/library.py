"""The real onnxruntime-gpu, on stand-in CUDA libraries. It places a graph's nodes as it would on a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.bundle import Bundle

STAND_IN = Path(__file__).with_name("stand_in.c")
# With no fallback, ONNX Runtime refuses a graph that has any node on the CPU.
PLACE = """
import sys, onnxruntime
from phasebake.runtime.backends.ort import on_gpu
options = on_gpu.session_options(onnxruntime)
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
on_gpu.session_options = lambda _: options
for path in sys.argv[1:]:
    try:
        on_gpu.create_session(onnxruntime, path, on_gpu.CUDA, 0, None)
    except on_gpu.BackendUnavailable as error:
        print(path, error)
"""
# It keeps arithmetic on shapes on the CPU by design, so with a variable batch it is the copies that tell.
FIND_COPIES = """
import sys, tempfile, onnx, onnxruntime
from phasebake.runtime.backends.ort import on_gpu
options = on_gpu.session_options(onnxruntime)
on_gpu.session_options = lambda _: options
for path in sys.argv[1:]:
    with tempfile.NamedTemporaryFile(suffix=".onnx") as placed:
        options.optimized_model_filepath = placed.name
        on_gpu.create_session(onnxruntime, path, on_gpu.CUDA, 0, None)
        nodes = onnx.load(placed.name, load_external_data=False).graph.node
    if copies := [f"{node.op_type} of {node.input[0]}" for node in nodes if "Memcpy" in node.op_type]:
        print(path, copies)
"""


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class OnnxRuntimeGpu:
    def __init__(self, folder):
        self.folder = folder

    @staticmethod
    def install(folder):
        install = ("install", "--quiet", "--no-deps", "--no-compile", "--target", folder, "onnxruntime-gpu")
        output_of(sys.executable, "-m", "pip", *install)
        provider = folder / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
        linked = re.findall(r" U ((?:__)?cu\w+)", output_of("nm", "--dynamic", provider))
        (folder / "others.c").write_text(
            "".join(f"__attribute__((weak)) long {name}() {{ return 0; }}\n" for name in linked)
        )
        for name in re.findall(r"NEEDED.*\[(libcu.*)\]", output_of("readelf", "--dynamic", provider)):
            options = ["-Xcompiler", "-fPIC,-w", "-Xlinker", f"--default-symver,-soname={name}"]
            sources = [STAND_IN, folder / "others.c"]
            output_of("nvcc", "--shared", "--cudart", "none", *options, *sources, "-o", folder / name)

    def refusals(self, *paths, script=PLACE):
        """One line for each graph that is not wholly on CUDA."""
        search = os.pathsep.join(filter(None, [str(self.folder), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": search, "LD_LIBRARY_PATH": str(self.folder)}
        return output_of(sys.executable, "-c", script, *paths, env=environment).splitlines()

    def assert_all_on_cuda(self, *roots, script=PLACE):
        """Each graph that ort-cuda takes from these bundles, in their own precision."""
        paths = {
            bundle.root / BACKENDS["ort-cuda"].graph_in(bundle, g.k, g.size, None, g.rolling_phase).path
            for bundle in map(Bundle, roots)
            for g in bundle.manifest.graphs
        }
        refusals = self.refusals(*paths, script=script)
        assert paths and not refusals, refusals
