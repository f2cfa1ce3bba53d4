import pytest

from phasebake.exporter import export
from phasebake.training import fit
from tests.support.scenes import SIZE


@pytest.fixture(scope="session")
def depth_bundle(made_once, tiny_backbone, scenes):
    """A fitted head that averages depths, at K=4 alone, with the variance map."""

    def make(folder):
        folder.mkdir(exist_ok=True)
        head = fit(
            tiny_backbone, "depth", scenes / "images", scenes / "depth", folder / "head", steps=40
        ).path
        options = {"size": SIZE, "precision": "fp32", "outputs": "dense,variance", "depth_average": "depth"}
        export(tiny_backbone, head=head, out=folder / "bundle", engines=False, **options)

    return made_once("fitted-depth", make) / "bundle"
