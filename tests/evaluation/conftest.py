import pytest

from phasebake.exporter import export
from phasebake.training import fit
from tests.support.scenes import SIZE


@pytest.fixture(scope="session")
def depth_bundle(tmp_path_factory, tiny_backbone, scenes):
    """A fitted head that averages depths, at K=4 alone, with the variance map."""
    folder = tmp_path_factory.mktemp("depth")
    head = fit(tiny_backbone, "depth", scenes / "images", scenes / "depth", folder / "head", steps=40).path
    options = {"size": SIZE, "precision": "fp32", "outputs": "dense,variance", "depth_average": "depth"}
    return export(tiny_backbone, head=head, out=folder / "bundle", engines=False, **options).path
