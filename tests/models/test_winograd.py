import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from imgcls.models import winograd

sides, few = st.integers(1, 13), st.integers(1, 5)


@given(few, few, few, sides, sides, st.sampled_from([1, 300, 2**20]), st.booleans())
def test_outputs_and_gradients_are_those_of_torchs_convolution(
    count, inputs, outputs, rows, columns, at_once, channels_last
):
    torch.manual_seed(0)
    shapes = (count, inputs, rows, columns), (outputs, inputs, 3, 3), (outputs,)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    given = [torch.randn(shape) for shape in shapes]
    given[0] = given[0].contiguous(memory_format=layout)
    given = [each.requires_grad_() for each in given]
    gradient = torch.randn(count, outputs, rows, columns)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "VALUES_AT_ONCE", at_once)
        ours, theirs = (
            (output, *torch.autograd.grad(output, given, gradient))
            for output in (winograd.Winograd.apply(*given), torch.conv2d(*given, padding=1))
        )
    torch.testing.assert_close(ours, theirs, atol=3e-4, rtol=1e-4)


@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
def test_it_is_used_only_to_train_in_fp32_on_avx2(monkeypatch, capability):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    layer, images = winograd.Convolution(32, 32, 3, padding=1), torch.randn(2, 32, 16, 16)

    def is_used():
        return "Winograd" in layer(images).grad_fn.name()

    assert is_used() == (capability == "AVX2")
    with torch.autocast("cpu", torch.bfloat16):
        assert not is_used()
    layer.eval()
    assert not is_used()
