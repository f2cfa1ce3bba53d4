import shutil

import pytest

from phasebake.exporter.bundling.writer import write_manifest
from phasebake.runtime.bundle import Bundle


@pytest.fixture
def recorded(descriptor_bundle, tmp_path):
    """A bundle whose manifest names this model, for loading it again without exporting it."""

    def bundle_of(model):
        bundle = Bundle(shutil.copytree(descriptor_bundle, tmp_path / "recorded"))
        write_manifest(bundle.root, bundle.manifest.model_copy(update={"model": model.info}))
        return Bundle(bundle.root)

    return bundle_of
