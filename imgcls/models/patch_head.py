"""Small heads that score each patch, and a photo by its strongest patches."""

import torch
from torch import nn

from imgcls.models.architecture import Patches
from imgcls.targets.maps import cell_shift


class PatchHead(nn.Module):
    """Its members share each matrix product, so all folds train in one pass over the tokens."""

    is_scored: torch.Tensor
    gain: torch.Tensor
    map_gain: torch.Tensor
    """The gain before a blend took its share, since a map is this head's alone."""

    def __init__(
        self, patches: Patches, inputs: int, classes: int, random: torch.Generator | None = None
    ) -> None:
        super().__init__()

        def drawn(fan_in: int, *shape: int) -> torch.Tensor:
            return (2 * torch.rand(patches.members, *shape, generator=random) - 1) / fan_in**0.5

        self.strongest, width = patches.strongest, patches.width
        is_scored = torch.tensor([index != patches.background for index in range(classes)])
        self.first = nn.Parameter(drawn(inputs, inputs, width))
        self.first_bias = nn.Parameter(drawn(inputs, width))
        self.last = nn.Parameter(drawn(width, width, classes) * is_scored)
        self.last_bias = nn.Parameter(drawn(width, classes) * is_scored)
        self.register_buffer("is_scored", is_scored, persistent=False)
        self.register_buffer("gain", torch.ones(1))
        self.register_buffer("map_gain", torch.ones(1))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.gain * self.of_members(tokens).mean(dim=1)

    def of_members(self, tokens: torch.Tensor) -> torch.Tensor:
        """From (photos, patches, features) to (photos, members, classes)."""
        logits = self._of_patches(tokens)
        if self.strongest:
            pooled = logits.topk(min(self.strongest, logits.shape[3])).values.mean(dim=3)
        else:
            pooled = logits.logsumexp(dim=3)
        pooled = pooled + self.last_bias
        return torch.where(self.is_scored, pooled, pooled.detach())

    def cells(self, tokens: torch.Tensor) -> torch.Tensor:
        """Shaped (photos, rows, columns, classes)."""
        shift = self.last_bias.mean(dim=0) + self.is_scored * cell_shift(
            self.strongest, tokens.shape[1]
        )
        cells = self.map_gain * (self._of_patches(tokens).mean(dim=1) + shift[:, None])
        return cells.transpose(1, 2).unflatten(1, (int(tokens.shape[1] ** 0.5), -1))

    def _of_patches(self, tokens: torch.Tensor) -> torch.Tensor:
        """Shaped (photos, members, classes, patches), and without the last bias."""
        first = self.first.transpose(1, 2).flatten(0, 1)
        hidden = nn.functional.linear(tokens, first, self.first_bias.flatten()).relu()
        logits = (hidden @ torch.block_diag(*self.last)).float().transpose(1, 2).contiguous()
        return logits.unflatten(1, self.last_bias.shape)
