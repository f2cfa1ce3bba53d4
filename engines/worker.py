"""Build one engine through Polygraphy. Runs as its own process: a job in, an outcome out, both JSON."""

import os
import sys
import threading
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from phasebake.runtime.base.files import write_atomic
from phasebake.runtime.bundle.engine_store import ANY_AMPERE_OR_LATER
from phasebake.runtime.bundle.manifest import Record
from phasebake.runtime.machine.cuda import cuda_call
from phasebake.runtime.machine.libraries import BUILDERS, load_tensorrt

from .kernel_counts import count_kernels
from .targets import BuildTarget


class BuildJob(Record):
    graph: Path
    plan: Path
    timing_cache: Path
    target: BuildTarget
    max_batch: int = 1
    """For a graph whose batch is variable."""


class Outcome(Record):
    products: dict[str, int]
    fused_attention: int | None = None
    kernels: int | None = None
    copies: int | None = None


def build(job: BuildJob) -> Outcome:
    target = job.target
    trt = load_tensorrt(BUILDERS[target.builder]).module
    loaders: Any = import_module("polygraphy.backend.trt")
    log = _keep_log(trt)
    if target.device is not None:
        cuda_call("cudaSetDevice", target.device)
    # Strong typing takes the precision from the graph: the one way that every supported version shares.
    builder, network, parser = loaders.network_from_onnx_path(str(job.graph), strongly_typed=True)
    products = _count_products(trt, network)
    if not target.standard and target.gpu == "sm75" and products["FLOAT"]:
        sys.exit(
            f"TensorRT-RTX has no FP32 product on Turing, and this graph needs {products['FLOAT']}: for its "
            "precision plan, a fusion or the variance. Build it on the GPU with standard TensorRT "
            "(--builder tensorrt), or run it with --backend ort-cuda."
        )
    # RTX times no tactics, so it has no use for the cache.
    cache = str(job.timing_cache) if target.standard else None
    config = _config_loader(trt, target, cache, _profiles(loaders, network, job.max_batch))(builder, network)
    # TF32 would undo the FP32 steps of the precision plan.
    config.clear_flag(trt.BuilderFlag.TF32)
    if not target.standard:
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # makes it list the plan's kernels
    job.plan.write_bytes(loaders.engine_bytes_from_network((builder, network, parser), config))
    # Polygraphy would write it in place, and a kill would leave half of it for every later build.
    if cache and (timings := config.get_timing_cache()):
        write_atomic(job.timing_cache, memoryview(timings.serialize()))
    counts = count_kernels(log)
    return Outcome(products=products, **(counts.model_dump() if counts else {}))


def _profiles(loaders: Any, network: Any, max_batch: int) -> list[Any] | None:
    """Kernels are chosen for the full batch, where the time goes."""
    image = network.get_input(0)
    batch, *shape = image.shape
    if batch > 0:
        return None
    return [loaders.Profile().add(image.name, (1, *shape), (max_batch, *shape), (max_batch, *shape))]


def _count_products(trt: Any, network: Any) -> Counter[str]:
    """By type. One of tensors that were dequantized, or both widened for its sums, has their earlier type."""

    def sources(kind: Any) -> dict[str, str]:
        return {one.get_output(0).name: one.get_input(0).dtype.name for one in network if one.type == kind}

    stored, cast = sources(trt.LayerType.DEQUANTIZE), sources(trt.LayerType.CAST)

    def type_of(layer: Any) -> str:
        is_matrix = layer.type == trt.LayerType.MATRIX_MULTIPLY
        if is_matrix and all(cast.get(layer.get_input(side).name) == "HALF" for side in (0, 1)):
            return "HALF"
        return stored.get(layer.get_input(0).name) or layer.get_output(0).dtype.name

    kinds = (trt.LayerType.MATRIX_MULTIPLY, trt.LayerType.CONVOLUTION)
    return Counter(type_of(layer) for layer in network if layer.type in kinds)


def _keep_log(trt: Any) -> list[str]:
    """Put a logger in Polygraphy's place that keeps every message, and passes errors on to stderr."""
    messages: list[str] = []

    class Keeper(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            messages.append(message)
            if severity in (trt.Logger.ERROR, trt.Logger.INTERNAL_ERROR):
                print(message, file=sys.stderr)

    util: Any = import_module("polygraphy.backend.trt.util")
    util.TRT_LOGGER = Keeper()
    return messages


def _config_loader(
    trt: Any, target: BuildTarget, timing_cache: str | None, profiles: list[Any] | None
) -> Any:
    any_gpu = target.gpu == ANY_AMPERE_OR_LATER
    if target.standard:
        return import_module("polygraphy.backend.trt").CreateConfig(
            profiles=profiles,
            load_timing_cache=timing_cache,
            version_compatible=target.version_compatible,
            hardware_compatibility_level=trt.HardwareCompatibilityLevel.AMPERE_PLUS if any_gpu else None,
        )
    create = partial(import_module("polygraphy.backend.tensorrt_rtx").CreateConfigRTX, profiles=profiles)
    if any_gpu:  # RTX's default
        return create()
    if target.device is not None:
        return create(use_gpu=True)
    return create(compute_capabilities=[(int(target.gpu[2:-1]), int(target.gpu[-1]))])


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    polygraphy_log = import_module("polygraphy.logger").G_LOGGER
    polygraphy_log.module_severity = polygraphy_log.ERROR
    try:
        with redirect_stdout(sys.stderr):  # Polygraphy prints its errors
            outcome = build(BuildJob.model_validate_json(sys.argv[1]))
    except Exception as error:  # the parent shows the end of stderr, where a traceback would bury the cause
        sys.exit(f"{type(error).__name__}: {error}")
    print(outcome.model_dump_json())


if __name__ == "__main__":
    main()
