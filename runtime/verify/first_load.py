"""Run a session on a bundle's reference inputs, and remember the sessions that passed."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from safetensors.numpy import load_file

from ..backends.session import Session
from ..base.files import digest_of, user_cache, write_atomic
from ..base.pixels import PixelForm
from ..base.sizes import Size
from ..bundle import Bundle
from ..bundle.manifest import Graph
from ..bundle.precisions import FP32, PRECISIONS
from ..errors import BundleError, CheckFailed
from ..images.frames import Frame
from .agreement import Agreement, Sample, compare, relative_l2, take_sample, worst_of

Reference = tuple[np.ndarray, Sample]
"""I images as a session takes them, and the reference's outputs for them."""
PART_BATCH = 3
# Two runs of one image round alike, so they are held far closer than each is to the reference.
LEAK_SHARE_OF_GATE = 0.1


def stored_reference(bundle: Bundle, graph: Graph) -> Reference:
    images = load_file(bundle.file(graph.reference_input))["images"]
    size = graph.form.size_of(images.shape[1:])
    if size is None or (size != graph.size and not graph.frame):
        raise BundleError(f"The manifest is damaged: the size of {graph.path} is not its reference's.")
    return enlarged(images, graph.form, graph.input_size), Sample.read(bundle.file(graph.reference))


def enlarged(images: np.ndarray, form: PixelForm, size: Size) -> np.ndarray:
    """Frames are stored small. Each byte at full size is a stored one, so every reader gets the same."""
    return np.stack([Frame.of(image, form).packed(form, size) for image in images])


def check_session(session: Session, reference: Reference, tolerance: float | None = None) -> Agreement:
    """The worst verdict. A variable batch is run full, with one image, and at a size between."""
    graph = session.graph
    counts = {1, min(PART_BATCH, graph.batch - 1), graph.batch} if graph.variable_batch else {graph.batch}
    worst = worst_of(
        one for count in sorted(counts) for one in _verdicts(session, reference, count, tolerance)
    )
    if graph.variable_batch and _images_leak(session, reference[0], worst.gate):
        return replace(worst, failures=(*worst.failures, "one image of a batch affects another"))
    return worst


def _images_leak(session: Session, images: np.ndarray, gate: float) -> bool:
    """Change the second image of a batch to its negative, and watch those before and after it."""
    graph = session.graph
    batch = images[np.arange(min(PART_BATCH, graph.batch)) % len(images)]
    name = graph.output_names[0]  # the dense map, if there is one
    before = session.run(batch, [name])[name][::2]
    batch[1] = ~batch[1]
    after = session.run(batch, [name])[name][::2]
    if name == "labels":
        return bool(
            np.mean(after != before) > LEAK_SHARE_OF_GATE * (1 - PRECISIONS[graph.precision].label_gate)
        )
    return max(map(relative_l2, after, before)) > LEAK_SHARE_OF_GATE * gate


def _verdicts(session: Session, reference: Reference, count: int, tolerance: float | None) -> list[Agreement]:
    images, sample = reference
    graph = session.graph
    by_image: dict[int, dict[str, np.ndarray]] = {}
    verdicts = []
    # Images repeat to fill the batch, and every slot is judged: an engine can be wrong in just one.
    for start in range(0, len(images), count):
        indices = np.arange(start, start + count) % len(images)
        outputs = session.run(images[indices], graph.output_names)
        for slot, index in enumerate(indices.tolist()):
            by_image[index] = take_sample({name: array[slot] for name, array in outputs.items()}, sample)
            if len(by_image) == len(images):
                taken = [by_image[image] for image in range(len(images))]
                verdicts.append(
                    compare(taken, sample, graph.precision, tolerance, bool(graph.refine), graph.is_framed)
                )
        del outputs
    return verdicts


def prove_once(bundle: Bundle, session: Session) -> None:
    """Refuse a session that disagrees with the reference. A pass is remembered per user."""
    graph = session.graph
    key = digest_of(
        session.identity, bundle.graph_digest(graph), bundle.manifest.files[graph.reference].sha256
    )
    receipt = user_cache() / "passed" / key
    with suppress(OSError):
        if receipt.is_file():
            return
    agreement = check_session(session, stored_reference(bundle, graph))
    if not agreement.passed:
        advice = "another version of the library, or another backend"
        if graph not in bundle.manifest.graphs:  # it runs in less than the precision of its file
            advice = f"--precision {FP32.name}"
        raise CheckFailed(
            f"{session.description} disagrees with the reference and is refused: "
            f"{'; '.join(agreement.failures)}. Try {advice}."
        )
    with suppress(OSError):  # with nowhere to remember it, the check runs at each load
        write_atomic(receipt, session.description + "\n")
