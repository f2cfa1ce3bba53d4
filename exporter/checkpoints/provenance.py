"""What a bundle records of where its weights came from."""

import hashlib

from torch import Tensor, nn

from ...runtime.bundle.manifest import LibraryName, Source
from .hub import Repository


def describe_source(
    model: nn.Module, repository: Repository | None, library: LibraryName, licence: str | None
) -> Source:
    # Sorted digests of the values alone, since libraries rename and reorder their weights.
    tensors = [t for t in model.state_dict().values() if isinstance(t, Tensor)]
    digests = sorted(
        hashlib.sha256(t.detach().float().cpu().contiguous().numpy().data).digest() for t in tensors
    )
    named = repository and repository.source
    return Source(
        origin=named.origin if named else "module",
        location=named.full_name if named else type(model).__name__,
        revision=named.revision if named else None,
        library=library,
        licence=licence,
        weights_sha256=hashlib.sha256(b"".join(digests)).hexdigest(),
    )
