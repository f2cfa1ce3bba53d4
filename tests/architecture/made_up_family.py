"""A family that test_extending.py copies into phasebake: torch's own encoder layers, with no positions."""

from operator import attrgetter

import torch
from safetensors.torch import load_file
from torch import nn

from phasebake.exporter.checkpoints.preprocessing import Normalisation
from phasebake.exporter.families.family import Family, Library
from phasebake.exporter.families.state_dict import StateDict
from phasebake.exporter.vit.weights import BlockWeights, Linear, VitWeights

PATCH, WIDTH, HEADS, EPS = 10, 16, 2, 1e-5


class MadeUpVit(nn.Module):
    def __init__(self):
        super().__init__()
        # A list that is not the blocks comes first.
        self.stem = nn.Sequential(nn.Conv2d(3, WIDTH, PATCH, PATCH))
        self.token = nn.Parameter(torch.zeros(1, WIDTH))
        settings = {"activation": "gelu", "batch_first": True, "norm_first": True}
        self.tower = nn.Sequential(
            *(nn.TransformerEncoderLayer(WIDTH, HEADS, 32, **settings) for _ in range(2))
        )
        self.last = nn.LayerNorm(WIDTH)

    def forward(self, views):
        tokens = torch.cat([self.token.expand(len(views), 1, -1), self.stem(views).flatten(2).mT], dim=1)
        return self.last(self.tower(tokens))


def _load(repository):
    model = MadeUpVit()
    model.load_state_dict(load_file(repository.fetch_weights() / "model.safetensors"))
    return model


def _block(state, name):
    packed = Linear(*(state.take(f"{name}.self_attn.in_proj_{part}") for part in ("weight", "bias")))
    return BlockWeights(
        state.norm(f"{name}.norm1", EPS),
        *packed.split(3),
        attention_out=state.linear(f"{name}.self_attn.out_proj"),
        mlp_norm=state.norm(f"{name}.norm2", EPS),
        up=state.linear(f"{name}.linear1"),
        gate=None,
        down=state.linear(f"{name}.linear2"),
        activation="gelu",
    )


def _convert(model):
    state = StateDict(dict(model.state_dict()))
    blocks = tuple(_block(state, f"tower.{index}") for index in range(len(model.tower)))
    weights = VitWeights(
        PATCH, HEADS, state.linear("stem.0"), state.take("token"), blocks, state.norm("last", EPS)
    )
    state.check_empty()
    return weights


FAMILIES = (
    Family(
        name="MadeUp",
        library=Library(
            "torch",
            load=_load,
            preprocessing=lambda *_: Normalisation((0.5,) * 3, (0.25,) * 3),
            run=lambda model, views: model(views),
        ),
        recognises=lambda config: config.get("kind") == "made-up",
        convert=_convert,
        blocks=attrgetter("tower"),
        final_norm=attrgetter("last"),
        licence="A made-up licence",
        short_names={"made-up": "someone/made-up"},
    ),
)
