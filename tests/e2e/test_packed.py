"""Every GGUF block format, against onnx.reference."""

import numpy as np
import pytest

from onnx_lower.lowering.onnx_to_torch.operators.packed import _FORMATS
from support import assert_runs, model, reference


@pytest.mark.parametrize("name", _FORMATS)
def test_dequantize_packed(name):
    elements, size, _ = _FORMATS[name]
    call = f'DequantizePacked<format="gguf:{name}", shape=[3,{2 * elements}], output_dtype=1>(x)'
    proto = model(f"(uint8[{6 * size}] x) => (y) {{ y = {call} }}", 29)
    feeds = {"x": np.random.default_rng(0).integers(0, 256, 6 * size, np.uint8)}
    assert_runs(proto, feeds, reference(proto, feeds), rtol=1e-6, atol=0)
