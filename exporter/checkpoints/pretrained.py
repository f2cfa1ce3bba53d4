"""Load a checkpoint with its own library."""

from collections.abc import Sequence
from typing import Any

import torch

from ...runtime.errors import InputError
from .adapters import merge_saved_adapter
from .hub import Repository
from .library_errors import failing_as
from .unused import report_unused


def load_transformers(repository: Repository, class_name: str, unused: Sequence[str]) -> Any:
    """`unused` are parts of the names of weights that no output depends on, which may be absent."""
    folder = repository.fetch_weights()
    with failing_as(f"Cannot load the weights of {repository.location}"):
        import transformers

        model, report = getattr(transformers, class_name).from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
    # transformers fills a missing weight with random values, and only logs it.
    missing, weights = sorted(report["missing_keys"]), model.state_dict()
    if needed := [key for key in missing if not any(part in key for part in unused)]:
        raise InputError(f"{repository.location} lacks {len(needed)} of its weights, such as {needed[0]}.")
    for key in missing:
        weights[key].zero_()  # random values would change the weights' digest
    report_unused(
        repository.location, [k for k in report["unexpected_keys"] if not any(p in k for p in unused)]
    )
    return _with_adapter(model.eval(), repository)


def load_timm(repository: Repository) -> Any:
    folder = repository.fetch_weights()
    with failing_as(f"Cannot load the weights of {repository.location}"):
        import timm

        model: Any = timm.create_model(
            f"local-dir:{folder}", pretrained=True, num_classes=0, dynamic_img_size=True
        )
    # timm drops a classifier without a word, and refuses any other weight that is left over.
    if repository.config.get("num_classes"):
        report_unused(repository.location, [str(model.pretrained_cfg.get("classifier", "head"))])
    return _with_adapter(model, repository)


def _with_adapter(model: Any, repository: Repository) -> Any:
    return merge_saved_adapter(model, repository.adapter) if repository.adapter else model
