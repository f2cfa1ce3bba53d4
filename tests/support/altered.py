"""Models and bundles that are wrong on purpose."""

import shutil

import onnx

from phasebake.exporter.bundling.writer import file_entries, write_manifest
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.sources import load_model
from phasebake.runtime.bundle import Bundle


class Replanned(HeadedBackbone):
    """A backbone whose first plan for one precision is what `change` makes of it."""

    def __init__(self, backbone, precision, change):
        loaded = load_model(backbone)
        super().__init__(loaded.backbone, loaded.head)
        self.precision, self.change = precision, change

    def plans(self, precisions, calibration):
        plans = super().plans(precisions, calibration)
        return plans | {self.precision: self.change(plans[self.precision])}


def rename(nodes, old, new):
    for names in (names for node in nodes for names in (node.input, node.output)):
        names[:] = [new if name == old else name for name in names]


def rewired(source, folder, tensor, nodes):
    """A copy of a bundle, with right checksums. In each graph, the input or output `tensor` goes through
    `nodes`: ONNX text that makes `after` from `before`."""
    bundle = Bundle(shutil.copytree(source, folder))
    for graph in bundle.manifest.graphs:
        model = onnx.load(bundle.root / graph.path, load_external_data=False)
        is_input = tensor == graph.input.name
        outer, inner = ("before", "after") if is_input else ("after", "before")
        added = onnx.parser.parse_graph(f"added (before) => (after) {{ {nodes} }}").node
        rename(model.graph.node, tensor, inner)
        rename(added, outer, tensor)
        for node in reversed(added) if is_input else added:
            model.graph.node.insert(0 if is_input else len(model.graph.node), node)
        (bundle.root / graph.path).write_bytes(model.SerializeToString())
    (bundle.root / "manifest.json").unlink()
    write_manifest(bundle.root, bundle.manifest.model_copy(update={"files": file_entries(bundle.root)}))
    return bundle.root
