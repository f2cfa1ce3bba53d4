"""Write the small bundle that `phasebake doctor` runs on each backend."""

import argparse

from phasebake.checks.trial import BUNDLE
from phasebake.exporter import export
from tests.support.models import tiny


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    # About the least for which TensorRT fuses the attention, as it does a real model's.
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 32, "patch_size": 4}
    backbone = tiny.make_backbone("dinov3", num_hidden_layers=1, **sizes)
    export(backbone, k=1, size="24x32", images=[tiny.photo((24, 32))], out=BUNDLE, engines=False)


if __name__ == "__main__":
    main()
