import pytest
import torch
from helpers import learnable_pixels

from imgcls.models.architecture import Architecture, Backbone
from imgcls.models.folding import for_inference
from imgcls.models.network import Net
from imgcls.models.torch_engine import run_net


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


def test_a_transformer_gives_the_same_outputs_too():
    net = Net(architecture := Architecture(size=32, backbone=Backbone("test_vit")), 3)
    expected = run_net(net, pixels := learnable_pixels(architecture, 4)[0])[0]
    assert run_net(for_inference(net), pixels)[0] == pytest.approx(expected, abs=1e-4)
