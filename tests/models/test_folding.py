import pytest
import torch
from helpers import learnable_pixels

from imgcls.models.architecture import Architecture, Backbone
from imgcls.models.folding import for_inference
from imgcls.models.network import Net


@pytest.mark.parametrize(
    "name", ["mobilenetv3_small_050", "mobilenetv4_conv_small", "tf_efficientnetv2_b0", "resnet18"]
)
def test_folding_changes_no_output(name):
    torch.manual_seed(0)
    net = Net(architecture := Architecture(size=64, backbone=Backbone(name)), 0)
    pixels = torch.tensor(learnable_pixels(architecture, 16)[0])
    torch.optim.swa_utils.update_bn([pixels], net.trunk)
    with torch.no_grad():
        expected = net.eval().trunk(pixels)
        torch.testing.assert_close(for_inference(net).trunk(pixels), expected, atol=2e-3, rtol=2e-3)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in net.modules())
