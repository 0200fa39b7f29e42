"""Training a 3x3 convolution with half the multiplications, on cores that have only AVX2.

Winograd's F(6, 3), down the rows only: six rows of output come from eight 1x3 convolutions, where
they would take eighteen. Across the columns too, moving the data would cost what is saved.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

LEAST_CHANNELS = 32  # with fewer, mixing the rows costs more than it saves
VALUES_AT_ONCE = 2**20  # so that the mixed rows stay in the cache

POINTS = torch.tensor([0, 1, -1, 2, -2, 0.5, -0.5])  # and infinity; these lose the fewest digits
SPAN = len(POINTS) + 1
TILE = SPAN - 2


def _evaluation(terms: int) -> torch.Tensor:
    return torch.cat([POINTS[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])


MIX_KERNEL, MIX_OUTPUT = _evaluation(3), _evaluation(TILE)
MIX_INPUT = _evaluation(SPAN).double().inverse().T.float().contiguous()


class Convolution(nn.Conv2d):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.training and self._is_quicker(input):
            return Winograd.apply(input, self.weight, self.bias)
        return super().forward(input)

    def _is_quicker(self, input: torch.Tensor) -> bool:
        return (
            input.is_cpu
            and torch.backends.cpu.get_cpu_capability() == "AVX2"
            and not torch.is_autocast_enabled("cpu")
            and (self.kernel_size, self.padding) == ((3, 3), (1, 1))
            and min(self.in_channels, self.out_channels, 2 * input.shape[2]) >= LEAST_CHANNELS
        )


class Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> Any:
        ctx.save_for_backward(images, weight)
        kernels, output = _mixed_kernels(weight), _like(images, len(weight))

        def piece(given: torch.Tensor, found: torch.Tensor) -> None:
            _convolve(_mixed_rows(given, MIX_INPUT), kernels, bias, found)

        _in_pieces(piece, images, output)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        """Both gradients are those of the flipped convolution, so they share its mixed rows."""
        (images, weight), (gradient,) = ctx.saved_tensors, gradients
        kernels = _mixed_kernels(weight.flip(2, 3).transpose(0, 1))
        of_images = _like(images, images.shape[1])

        def piece(given: torch.Tensor, seen: torch.Tensor, found: torch.Tensor) -> torch.Tensor:
            rows = _mixed_rows(given, MIX_INPUT)
            _convolve(rows, kernels, weight.new_zeros(()), found)
            left, right = rows.flatten(1, 2).mT, _mixed_rows(seen, MIX_OUTPUT).flatten(1, 2)
            by_column = left[..., :-1] @ right[:, 1:], left @ right, left[..., 1:] @ right[:, :-1]
            return torch.stack(by_column)

        of_kernels = sum(_in_pieces(piece, gradient, images, of_images))
        of_weight = torch.einsum("my,xmoi->oiyx", MIX_KERNEL, of_kernels).flip(2, 3)
        return of_images, torch.empty_like(weight).copy_(of_weight), gradient.sum((0, 2, 3))


def _like(images: torch.Tensor, channels: int) -> torch.Tensor:
    return torch.empty(len(images), channels, *images.shape[2:], memory_format=torch.channels_last)


def _in_pieces[Result](work: Callable[..., Result], *batches: torch.Tensor) -> list[Result]:
    """On a few images of each batch at a time, as (images, rows, columns, channels)."""
    threads = torch.get_num_threads()
    fitting = VALUES_AT_ONCE // max(batch[0].numel() for batch in batches)
    count = max(1, min(fitting, len(batches[0]) // threads))
    pieces = (batch.permute(0, 2, 3, 1).split(count) for batch in batches)
    each: Any = _pool(threads).map if threads > 1 else map
    return list(each(torch.no_grad()(work), *pieces))


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Each takes whole pieces. Sharing every small operation, all would wait for the slowest."""
    return ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))


def _mixed_kernels(weight: torch.Tensor) -> torch.Tensor:
    return torch.einsum("my,oiyx->moxi", MIX_KERNEL, weight).contiguous().mT[:, :, :, None]


def _mixed_rows(images: torch.Tensor, mix: torch.Tensor) -> torch.Tensor:
    """As (SPAN, tiles, columns, channels). The images form a tall one, with zeros between."""
    span = mix.shape[1]
    above, below = (span - TILE) // 2, TILE + -images.shape[1] % TILE
    tall = F.pad(images, (0, 0, 0, 1, above, below - above)).flatten(0, 1)
    tiles = tall.flatten(1).unfold(0, span, TILE).mT[: len(tall) // TILE - 1]
    mixed = tall.new_empty(SPAN, len(tiles), *tall.shape[1:])
    torch.bmm(mix.expand(len(tiles), -1, -1), tiles, out=mixed.flatten(2).transpose(0, 1))
    return mixed


def _convolve(
    rows: torch.Tensor, kernels: torch.Tensor, bias: torch.Tensor, into: torch.Tensor
) -> None:
    pairs = zip(rows[:, None].movedim(4, 2), kernels, strict=True)
    products = torch.cat([F.conv2d(*pair, padding=(0, 1)).movedim(1, 3) for pair in pairs])
    count = products.shape[1]
    tall = products.new_empty(count + 1, TILE, products[0, 0].numel())
    torch.bmm(
        MIX_OUTPUT.T.expand(count, -1, -1), products.flatten(2).transpose(0, 1), out=tall[:-1]
    )
    images = tall.view(len(into), -1, *products.shape[2:])
    torch.add(images[:, : into.shape[1], :-1], bias, out=into)
