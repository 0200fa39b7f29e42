"""One ONNX file that holds normalisation, calibration and the class names."""

import json
import logging
import warnings
from dataclasses import asdict
from typing import IO

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from imgcls.errors import ImgclsError
from imgcls.models.engine import parts_of
from imgcls.models.graph import onnx_runtime
from imgcls.models.model import Model
from imgcls.models.network import load_net
from imgcls.outputs import check_output, writing_output

TOLERANCE = 1e-3


class Calibrated(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        parts = parts_of(model.card.architecture, model.weights)
        self.nets = nn.ModuleList(load_net(*part) for part in parts)
        self.temperature = model.card.temperature

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        logits = torch.stack([net(pixels) for net in self.nets]).sum(dim=0)
        return torch.softmax(logits / self.temperature, dim=1)


def export_onnx(model: Model, path: str) -> float:
    """Returns the largest difference in probability between the file and the model in fp32."""
    card = model.card
    if card.estimator:
        raise ImgclsError(
            f"{card.name} is a scikit-learn estimator, which cannot be exported to ONNX: "
            "export a torch model from the run's models/ folder."
        )
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise ImgclsError("Export needs the onnx extra: pip install onnxscript") from None
    runtime = onnx_runtime()
    check_output(path, _is_an_export)
    module, preprocessing = Calibrated(model).cpu().eval(), card.architecture.preprocessing
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (_test_images(2, preprocessing.shape),),
            input_names=["pixels"],
            output_names=["probabilities"],
            dynamic_shapes=({0: torch.export.Dim("images")},),
            verbose=False,
        )
    assert program
    program.model.metadata_props.update(
        classes=json.dumps(card.classes),
        preprocessing=json.dumps(
            vars(preprocessing) | {"resample": "bicubic"} | asdict(card.tones)
        ),
        recall=json.dumps(card.recall),
    )
    with writing_output(path, _is_an_export) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
        session, difference = runtime.InferenceSession(partial), 0.0
        for count in (1, 5):
            pixels = _test_images(count, preprocessing.shape)
            expected = model.probabilities(model.outputs(pixels.numpy(), exact=True).logits)
            found = session.run(None, {"pixels": pixels.numpy()})[0]
            difference = float(np.max([difference, np.abs(found - expected).max()]))
        if not difference <= TOLERANCE:
            raise ImgclsError(
                f"The export differs from the model by {difference:.2g}, so it was not kept."
            )
    return difference


def _is_an_export(file: IO[bytes]) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        found = onnx.load_from_string(file.read())
    except DecodeError:
        return False
    keys = {entry.key for entry in found.metadata_props}
    return found.producer_name == "pytorch" and keys >= {"classes", "preprocessing", "recall"}


def _test_images(count: int, shape: tuple[int, int, int]) -> torch.Tensor:
    """Smooth blobs, since pure noise can drive every probability to 0 or 1 and hide a fault."""
    coarse = torch.rand(count, shape[2], 6, 6, generator=torch.Generator().manual_seed(count))
    smooth = F.interpolate(coarse, shape[:2], mode="bilinear")
    return (64 + 128 * smooth).to(torch.uint8).permute(0, 2, 3, 1).contiguous()
