"""Corners of ONNX's own operators, where sizes or scales are known only at run time."""

from functools import partial

import numpy as np
import pytest

import onnx_lower
from support import model, op_names, reference, values
from support.nodes import check_node, node

check = partial(check_node, domain="")


def images():
    """Only the first channel of the first image is free of NaN."""
    x = np.full((2, 2, 3, 4), np.nan, np.float32)
    x[0, 0] = values(3, 4)
    return x


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("inputs", ["x, , scales", "x, , , sizes"])
def test_resize_keeps_images_and_channels_apart(mode, inputs):
    given = {"scales": np.float32([1, 1, 1, 2]), "sizes": np.int64([2, 2, 3, 8])}
    check(f'Resize<mode="{mode}">({inputs})', oracle=reference, x=images(), **given)


def test_upsample_keeps_images_and_channels_apart():
    check('Upsample<mode="linear">(x, s)', opset=9, x=images(), s=np.float32([1, 1, 2, 2]))


@pytest.mark.parametrize("constant", [True, False])
def test_a_crop_leaves_whole_axes_alone(constant):
    given = {"roi": np.float32([0, 0, 0.1, 0, 1, 1, 0.8, 1]), "sizes": np.int64([2, 2, 3, 4])}
    options = 'mode="linear", coordinate_transformation_mode="tf_crop_and_resize"'
    given = {"weights": given} if constant else given
    check(f"Resize<{options}>(x, roi, , sizes)", oracle=reference, x=images(), **given)


def test_nearest_resizing_does_not_shift_an_axis_of_scale_one():
    options = 'coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="ceil"'
    given = {"x": values(2, 2, 3, 4), "roi": np.float32([]), "s": np.float32([1, 1, 1, 2])}
    check(f"Resize<{options}>(x, roi, s)", opset=11, **given)


@pytest.mark.parametrize("bounds", [(0, 0.3, 0.1), (0.7, -0.2, -0.1), (1e-9, 0.6, 0.2)])
@pytest.mark.parametrize("constant", [True, False])
def test_the_length_of_a_float_range(bounds, constant):
    given = {name: np.array(bound, np.float32) for name, bound in zip("abc", bounds)}
    check("Range(a, b, c)", **{"weights": given} if constant else given)


@pytest.mark.parametrize(
    "axis, shapes",
    [
        (0, [(2, 3), (0, 5), (1, 3)]),
        (0, [(0, 0), (0, 5), (2, 3)]),
        (0, [(0, 2), (0, 5), (0, 1)]),
        (1, [(4, 0), (2, 3), (2, 1)]),
        (1, [(2, 0, 1), (2, 3, 4), (2, 0, 7)]),
    ],
)
def test_concat_skips_what_is_empty_at_run_time(axis, shapes):
    parts = {name: values(*shape) for name, shape in zip("abc", shapes)}
    check(f"Concat<axis={axis}>(a, b, c)", unknown=range(3), **parts)


def test_concat_refuses_a_real_mismatch():
    feeds = {"a": values(2, 3), "b": values(1, 5)}
    proto = node("Concat<axis=0>(a, b)", feeds, unknown=range(2), domain="")
    with pytest.raises(onnx_lower.Error, match="differ in size"):
        onnx_lower.compile(proto, "interpreter").run(feeds)


@pytest.mark.parametrize("batch", ["N", "?"])
def test_joining_a_cache_takes_no_branch(batch):
    inputs = f"float[{batch},2,L,8] past, float[{batch},2,M,8] new"
    proto = model(f"({inputs}) => (y) {{ y = Concat<axis=2>(past, new) }}")
    assert "prim.If" not in op_names(onnx_lower.lower(proto))


@pytest.mark.parametrize("name, gates", [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_sequences_of_different_lengths(name, gates):
    """The final state of an empty sequence is 0 in onnxruntime; the spec does not say."""
    weights = {"w": values(2, 3 * gates, 4), "r": values(2, 3 * gates, 3)}
    call = f'{name}<hidden_size=3, direction="bidirectional">(x, w, r, , n, h)'
    check(call, "y, yh", weights, x=values(4, 3, 4), n=np.int32([4, 0, 2]), h=values(2, 3, 3))
