"""Any network under torch, on a GPU if there is one."""

import contextlib

import numpy as np
import torch

from imgcls.models import gpu
from imgcls.models.architecture import Architecture
from imgcls.models.engine import Outputs, Weights
from imgcls.models.folding import for_inference
from imgcls.models.gradcam import heat_maps, keeping_outputs
from imgcls.models.network import Net, load_net
from imgcls.models.precision import best_device
from imgcls.models.transformers import with_earlier_exits

CPU_BATCH_PIXELS = 8 * 224 * 224  # larger batches fall out of the processor's cache
GPU_BATCH_PIXELS = 64 * 224 * 224  # enough to fill a large GPU, and little enough for a laptop's


class TorchEngine:
    is_int8 = False

    def __init__(self, architecture: Architecture, weights: Weights, threads: int | None) -> None:
        self.net = for_inference(load_net(architecture, weights)).to(device := best_device())
        self.on_gpu, self.threads = device.type == "cuda", threads

    def run(self, pixels: np.ndarray, explain: bool = False) -> Outputs:
        with gpu.TURN if self.on_gpu else contextlib.nullcontext():
            return self._run(pixels, explain)

    def _run(self, pixels: np.ndarray, explain: bool) -> Outputs:
        if self.threads:
            torch.set_num_threads(self.threads)
        if not (explain or self.net.patches):
            return Outputs(*run_net(self.net, pixels))
        with keeping_outputs(self.net.trunk) as maps:
            found = Outputs(*run_net(self.net, pixels))
        if not self.net.patches:
            return found._replace(heat=heat_maps(self.net, maps))
        with torch.inference_mode():
            return found._replace(cells=torch.cat([self.net.cells(m) for m in maps]).cpu().numpy())

    def exits(self, pixels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        trunk, found = self.net.trunk, []
        depths = [each.blocks or 0 for each in with_earlier_exits(trunk.architecture)]
        with contextlib.ExitStack() as stack:
            kept = [stack.enter_context(keeping_outputs(trunk.body.blocks[d - 1])) for d in depths]
            self.run(pixels)
        with torch.inference_mode():
            for tokens in (trunk.body.norm(torch.cat(batches)) for batches in kept):
                found.append(
                    (trunk.pool(tokens).cpu().numpy(), trunk.patches(tokens).cpu().numpy())
                )
        return found


def batch_size_for(side: int, device: torch.device) -> int:
    pixels = GPU_BATCH_PIXELS if device.type == "cuda" else CPU_BATCH_PIXELS
    return min(256, max(1, pixels // side**2))


def run_net(net: Net, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    device = net.trunk.mean.device
    batches = torch.tensor(pixels).split(batch_size_for(pixels.shape[1], device))
    with torch.inference_mode():
        outputs = [net.eval().features_and_logits(batch.to(device)) for batch in batches]
    features, logits = (torch.cat(parts).cpu().numpy() for parts in zip(*outputs, strict=True))
    return features, logits
