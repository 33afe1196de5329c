"""Gives an operator of your own a lowering, from outside the package."""

import numpy as np
import onnx

import onnx_lower
from onnx_lower.lowering import Tensor, lowers, require


@lowers("Snake", domain="acme", widen=True)
def snake(x: Tensor, *, frequency: float = 1.0) -> Tensor:
    require(frequency != 0, "frequency cannot be 0")
    wave = (x * frequency).sin()
    return x + wave * wave / frequency


model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21, "acme": 1]>
    main (float[n] x) => (float[n] y) { y = acme.Snake<frequency=2.0>(x) }
""")
x = np.linspace(-1, 1, 5, dtype=np.float32)
(y,) = onnx_lower.compile(model).run({"x": x})
np.testing.assert_allclose(y, x + np.sin(2 * x) ** 2 / 2, rtol=1e-5)
print(y)
