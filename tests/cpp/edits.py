"""Change a copy of a bundle, keeping its checksums true."""

import json

from safetensors.numpy import load_file, save_file

from phasebake.runtime.base.files import file_sha256
from phasebake.runtime.bundle import Bundle


def edit_manifest(root, change):
    fields = json.loads((root / "manifest.json").read_bytes())
    change(fields)
    (root / "manifest.json").write_text(json.dumps(fields))


def record_checksum(root, name):
    entry = {"sha256": file_sha256(root / name), "bytes": (root / name).stat().st_size}
    edit_manifest(root, lambda fields: fields["files"].update({name: entry}))


def reference_name(root):
    bundle = Bundle(root)
    return next(graph.reference for graph in bundle.manifest.graphs if graph.k == bundle.default_k)


def edit_reference(root, change):
    """`change` takes the default K's reference arrays, and returns those to replace."""
    name = reference_name(root)
    arrays = load_file(root / name)
    save_file(arrays | {key: array.copy() for key, array in change(arrays).items()}, root / name)
    record_checksum(root, name)
