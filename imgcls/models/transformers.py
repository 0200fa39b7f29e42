"""timm's plain vision transformers, which take patch heads and run without torch."""

import re
from dataclasses import dataclass, replace

from imgcls.models.architecture import Architecture

NAME = re.compile(r"vit_(tiny|small|base|large)_patch(\d+)_(?:224|384|(?:reg4_)?dinov2)")
SHAPES = {
    "tiny": (192, 3, 12),
    "small": (384, 6, 12),
    "base": (768, 12, 12),
    "large": (1024, 16, 24),
}
MIDDLE = 2 / 3  # of the blocks: defects show as well there as at the end, and objects worse
ATTENTION_COST = 0.57  # of a token's pair, where a pair of features in the dense layers costs one


@dataclass(frozen=True)
class Transformer:
    width: int
    heads: int
    blocks: int
    patch: int
    size: int

    @property
    def side(self) -> int:
        return self.size // self.patch

    @property
    def work(self) -> float:
        """For one photo, in proportion to its time."""
        tokens = self.side**2 + 1
        return self.blocks * tokens * self.width * (self.width + ATTENTION_COST * tokens)


def transformer_of(architecture: Architecture) -> Transformer | None:
    """None unless the whole network is such a backbone, with a linear or a patch head."""
    backbone, size = architecture.backbone, architecture.size
    if not backbone or architecture.layers or architecture.grey or architecture.standardise:
        return None
    if (name := backbone.name.partition(".")[0]) == "test_vit":
        whole = Transformer(64, 2, 6, 16, size)
    elif match := NAME.fullmatch(name):
        whole = Transformer(*SHAPES[match[1]], int(match[2]), size)
    else:
        return None
    return replace(whole, blocks=architecture.blocks or whole.blocks)


def map_side(architecture: Architecture) -> int | None:
    """The patches along a photo, for its first network that has a patch head."""
    shapes = (transformer_of(part) for part in architecture.parts if part.patches)
    return next((shape.side for shape in shapes if shape), None)


def with_earlier_exits(architecture: Architecture) -> list[Architecture]:
    """The encoders whose outputs one pass through this one gives, shallowest first."""
    if architecture.blocks or not (transformer := transformer_of(architecture)):
        return [architecture]
    return [replace(architecture, blocks=round(MIDDLE * transformer.blocks)), architecture]
