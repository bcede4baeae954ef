import pytest
import torch
from torch.nn.functional import cosine_similarity, layer_norm, linear, silu

from stages.core.device import Hardware
from stages.models.linear import Int8Linear, PostNormInt8Linear

requires_int8 = pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx512_vnni"), reason="no int8 instructions"
)


def make_outlier_inputs():
    """Return tokens with outlier channels (several in one Hadamard block), a weight and a bias."""
    torch.manual_seed(0)
    tokens = torch.randn(3, 20, 768)
    tokens[0, :, 5] = 60
    tokens[1, :, 64:70] = 90
    dtype = Hardware("cpu").get_torch_dtype()
    return layer_norm(tokens, (768,)).to(dtype), torch.randn(96, 768).to(dtype), torch.randn(96)


@requires_int8
@pytest.mark.parametrize("has_swish", [None, False, True])
def test_int8_is_accurate_with_outliers_and_independent_of_batch(has_swish):
    tokens, weight, bias = make_outlier_inputs()
    is_post_norm = has_swish is not None
    layer = (
        PostNormInt8Linear(weight, bias, has_swish) if is_post_norm else Int8Linear(weight, bias)
    )
    expected = linear(tokens.float(), weight.float(), bias)
    outputs = layer(tokens)
    similarity = cosine_similarity(
        outputs.float(), silu(expected) if has_swish else expected, dim=-1
    )
    assert similarity.min() > 0.999
    assert torch.equal(layer(tokens[2:]), outputs[2:])
