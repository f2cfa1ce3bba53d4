"""Load a checkpoint with its own library."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from phasebake.runtime.errors import InputError

from .adapters import merge_saved_adapter
from .hub import Repository
from .library_errors import failing_as
from .spelling import respell
from .unused import may_be_dense, report_unused

# Some releases save these, and no result depends on them.
_NEVER_USED = ("mask_token", "position_ids")


def load_transformers(repository: Repository, class_name: str, unused: Sequence[str]) -> Any:
    """`unused` are parts of the names of weights that no output depends on, which may be absent."""
    import transformers

    folder = repository.fetch_weights()
    with failing_as(f"Cannot load the weights of {repository.location}"):
        model, report = getattr(transformers, class_name).from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
    # transformers fills a missing weight with random values, and only logs it.
    missing, weights = sorted(report["missing_keys"]), model.state_dict()
    if needed := [key for key in missing if not any(part in key for part in unused)]:
        raise InputError(f"{repository.location} lacks {len(needed)} of its weights, such as {needed[0]}.")
    for key in missing:
        weights[key].zero_()  # random values would change the weights' digest
    _report_left_over(model, repository, report["unexpected_keys"], unused)
    return _with_adapter(model.eval(), repository)


def _report_left_over(model: Any, repository: Repository, keys: Sequence[str], unused: Sequence[str]) -> None:
    """A config may ask for only the first blocks. Within those, every weight must have its place."""
    saved_class, heads = (repository.config.get("architectures") or [""])[0], set()
    is_bare = model.base_model is model
    prefix = f"{model.base_model_prefix}." if is_bare else ""
    for key in sorted(key for key in keys if not key.endswith(_NEVER_USED)):
        name = respell(key.removeprefix(prefix))
        block = re.match(r"blocks\.(\d+)\.", name)
        if name.startswith("embeddings.") or (block and int(block[1]) < model.config.num_hidden_layers):
            raise InputError(
                f"{repository.location} holds {key}, which the model of its config.json has no place for. "
                "Correct that file, or build the model in a function and give --backbone FILE.py:FUNCTION."
            )
        if is_bare and not block and may_be_dense(saved_class, key.removeprefix(prefix)):
            heads.add(key)
    named = [key for key in keys if key in heads or not any(part in key for part in unused)]
    report_unused(model, repository.location, named, heads.__contains__)


def load_timm(repository: Repository) -> Any:
    folder = repository.fetch_weights()
    with failing_as(f"Cannot load the weights of {repository.location}"):
        import timm

        model: Any = timm.create_model(
            f"local-dir:{folder}", pretrained=True, num_classes=0, dynamic_img_size=True
        )
    # timm drops a classifier without a word, and refuses any other weight that is left over.
    if repository.config.get("num_classes"):
        report_timm_head(model, repository.location, [str(model.pretrained_cfg.get("classifier", "head"))])
    return _with_adapter(model, repository)


def report_timm_head(model: Any, location: str, keys: Sequence[str]) -> None:
    """With no pooling before it, the classifier scores each patch."""
    report_unused(model, location, keys, lambda _: not model.global_pool)


def _with_adapter(model: Any, repository: Repository) -> Any:
    return merge_saved_adapter(model, repository.adapter) if repository.adapter else model
