"""Pretrained timm models: building them, and fetching their weights once for a whole cluster."""

import difflib
import functools
import math
import os
import re
from typing import Any

import numpy as np
import safetensors.numpy
import timm
import torch
from huggingface_hub import constants as hub

from imgcls import storage
from imgcls.data.cache import read_cached, write_cached
from imgcls.data.facts import digest_of
from imgcls.errors import ImgclsError, describe
from imgcls.hardware import release_freed_memory
from imgcls.models.architecture import Architecture, Backbone

LONGEST_TIMEOUT = 24 * 86_400  # a longer one, set to mean none, overflows when the hub is called


def check_name(name: str) -> None:
    """Only timm's registry: a hub or folder prefix would let a saved model name outside files."""
    if ":" in name or "/" in name or not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models(), n=3)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise ImgclsError(f"{name!r} is not a timm model.{hint}")


def pretrained_config(name: str) -> Any:
    check_name(name)
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise ImgclsError(str(error)) from None


def create_backbone(
    backbone: Backbone, size: int, blocks: int | None = None, pretrained: bool = False
) -> Any:
    config = pretrained_config(backbone.name)
    options: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
    options |= {"depth": blocks} if blocks else {}
    if pretrained and backbone.file:
        options["pretrained_cfg_overlay"] = {"file": backbone.file}
    return timm.create_model(backbone.name, pretrained=pretrained, num_classes=0, **options)


def weights_name(architecture: Architecture) -> str:
    """Names the weights by content, without fetching them."""
    backbone = architecture.backbone
    assert backbone
    if backbone.file:
        version = _version_of(backbone.file, os.stat(backbone.file).st_mtime_ns)
    else:
        version = pretrained_config(backbone.name).tag
    return f"{backbone.name.partition('.')[0]}.{version}-{architecture.size}px"


@functools.cache
def _version_of(file: str, modified: int) -> str:
    return digest_of(storage.read_bytes(file))[:12]


def fetch_weights(architecture: Architecture, cache: str) -> str:
    """Workers read the weights from the shared cache, so only the driver contacts the hub."""
    location = f"{cache}/weights/{weights_name(architecture)}/trunk.weights"
    if not storage.is_file(location):
        trunk_weights(architecture, location)
        release_freed_memory()
    return location


def trunk_weights(architecture: Architecture, location: str) -> dict[str, np.ndarray]:
    """As `Net` names them, and only of the blocks that run."""
    if content := read_cached(location):
        weights = safetensors.numpy.load(content)
    else:
        write_cached(location, safetensors.numpy.save(weights := _downloaded(architecture)))
    numbers = {name: re.match(r"trunk\.body\.blocks\.(\d+)", name) for name in weights}
    unused = (
        name for name, n in numbers.items() if n and int(n[1]) >= (architecture.blocks or math.inf)
    )
    return {name: weights[name] for name in weights.keys() - unused}


def _downloaded(architecture: Architecture) -> dict[str, np.ndarray]:
    backbone = architecture.backbone
    assert backbone
    hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT)
    try:
        model = create_backbone(backbone, architecture.size, pretrained=True)
    except Exception as error:
        remedy = (
            f"Check that {backbone.file} holds weights for that architecture."
            if backbone.file
            else "Connect to huggingface.co, copy a filled model cache to HF_HOME, or pass local "
            f"weights with --models {backbone.name}=FILE."
        )
        raise ImgclsError(
            f"The pretrained weights of {backbone.name} could not be loaded "
            f"({describe(error)[:120]}). {remedy}"
        ) from None
    weights = {f"trunk.body.{k}": v.contiguous().numpy() for k, v in model.state_dict().items()}
    for name in ("mean", "std"):
        weights[f"trunk.{name}"] = np.array(model.pretrained_cfg[name], np.float32)[:, None, None]
    return weights


def parameter_blocks(model: Any) -> list[list[torch.nn.Parameter]]:
    """Parameters in order of depth: the stem, then each block."""
    blocks = timm.models.group_parameters(model, model.group_matcher(), return_values=True)
    return [blocks[number] for number in sorted(blocks)]
