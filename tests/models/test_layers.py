import pytest
import torch

from imgcls.models.layers import Dropout


@pytest.mark.parametrize("rate", [0.1, 0.25, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    ones = torch.ones(7, 9, 55, 55).to(memory_format=torch.channels_last)
    dropped = Dropout(rate)(ones)
    assert (dropped == 0).float().mean((0, 2, 3)).tolist() == pytest.approx([rate] * 9, abs=0.015)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    assert torch.equal(Dropout(rate).eval()(ones), ones)
