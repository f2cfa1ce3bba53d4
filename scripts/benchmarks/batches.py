"""Compare DINOv2-S exported with --max-batch 8 with its fixed graph: results, CPU time, and kernels."""

import argparse
from contextlib import closing
from pathlib import Path

import numpy as np

from phasebake.engines.build import build_engines
from phasebake.engines.targets import resolve_targets
from phasebake.evaluation.bench.timing import Entrant, time_in_turn
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.machine.cpu import cpu_name, instruction_sets
from phasebake.runtime.selection import select_session
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny

from .subject import bundle_in

SIZE, K, MOST, CLASSES = (360, 480), 4, 8, 11


def compare(fixed: Bundle, variable: Bundle, backend: str, rounds: int) -> None:
    photos = tiny.photos(SIZE, MOST)
    sessions = (select_session(b, K, SIZE, backend, precision="fp32").session for b in (fixed, variable))
    with closing(next(sessions)) as alone, closing(next(sessions)) as batched:
        expected = np.concatenate([alone.run(photo[None], ["dense"])["dense"] for photo in photos])
        for count in (1, 3, MOST):
            error = max(map(relative_l2, batched.run(photos[:count], ["dense"])["dense"], expected))
            print(
                f"{backend}, a batch of {count}: largest relative L2 from an image's own result {error:.1e}"
            )
        runs = ((alone, 1), (batched, 1), (batched, 3))
        plain, *others = time_in_turn([Entrant(one, photos, ["labels"], n) for one, n in runs], rounds)
    for (_, count), timing in zip(runs[1:], others, strict=True):
        ratio = timing.ratio_to(plain)
        print(
            f"{backend}, a batch of {count}: {ratio:.2f}x the fixed graph's {plain.median:.0f} ms", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("out/batches"), help="keeps the exports")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    bundles = [
        bundle_in(arguments.work / name, "--size", "360x480", *flags, classes=CLASSES)
        for name, flags in (("fixed", ()), ("variable", ("--max-batch", str(MOST))))
    ]
    print(f"{cpu_name()}: {instruction_sets()}")
    for backend in ("ort-cpu", "openvino"):
        compare(bundles[0], bundles[1], backend, arguments.rounds)
    for bundle in bundles:
        for record in (engine.record for engine in build_engines(bundle, resolve_targets(gpus="sm89"))):
            fused = f"{record.fused_attention} of {record.attention_blocks} attentions fused"
            print(f"{bundle.root.name}, for {record.gpu}: {record.kernels} kernels, {fused}")
