"""A user's module with a known backbone inside: that becomes our ViT, and the rest is traced."""

from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.errors import InputError

from ..method.variant import Variant
from ..precision.narrowing import NarrowProducts
from ..precision.trial import PhaseByPhase, Trial
from ..vit.plan import Plan
from .dense import DenseModel
from .graft import CannotGraft, Graft, Held, block_outputs, probe
from .wrapped import WrappedModule, as_maps


class GraftedModule(DenseModel):
    """The reference is the module as it is."""

    def __init__(self, whole: WrappedModule, held: Held) -> None:
        super().__init__(whole.info, whole.channels)
        self.whole, self._held = whole, held
        self._grafts: dict[Size, Graft] = {}

    def forward(self, views: Tensor) -> Tensor:
        return self.whole(views)

    def map_size(self, canvas: Size) -> Size:
        return self.whole.map_size(canvas)

    def graft(self, canvas: Size) -> Graft:
        if canvas not in self._grafts:
            self.map_size(canvas)
            try:
                self._grafts[canvas] = probe(self.whole.traced, self._held, canvas)
            except CannotGraft as error:
                raise CannotGraft(f"on a {format_size(canvas)} canvas, {error}") from error
        return self._grafts[canvas]

    def runs_on(self, canvas: Size) -> bool:
        try:
            return bool(self.graft(canvas))
        except InputError:
            return False

    def bake_map(self, canvas: Size, plan: Plan) -> "_OnOurVit":
        return _OnOurVit(self.whole.traced, self.graft(canvas), plan)

    def trial(self, variant: Variant, plan: Plan, steady: bool = False) -> Trial:
        baked = self.bake_map(variant.canvas, plan)
        return _WholeTrial(self.info, variant, baked.vit, baked, steady)

    def attention_scores(self, variant: Variant) -> int:
        weights, (height, width) = self._held.weights(), self.graft(variant.canvas).canvas
        tokens = len(weights.prefix) + height * width // weights.patch**2
        return weights.heads * variant.phases_at_once * tokens**2


class _OnOurVit(nn.Module):
    def __init__(self, module: nn.Module, graft: Graft, plan: Plan) -> None:
        super().__init__()
        self.module, self.graft, self.dtype = module, graft, plan.dtype_of(plan.head)
        self.vit = graft.vit(plan)

    def forward(self, views: Tensor) -> Tensor:
        narrow = NarrowProducts(self.dtype)

        def streams_of(pixels: Tensor) -> list[Tensor]:
            narrow.paused = True
            streams = block_outputs(self.vit, pixels)
            narrow.paused = False
            return streams

        with narrow:
            return as_maps(self.graft.run(self.module, views, streams_of))


class _WholeTrial(PhaseByPhase):
    """Its head is the whole module, which calls the ViT."""

    def predict(self, views: Tensor) -> Tensor:
        return self.head(views)
