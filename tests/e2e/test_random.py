"""Bounds are about six standard errors of the distribution that the spec names."""

import numpy as np
import pytest

import onnx_lower
from support import ENGINES, model

pytestmark = pytest.mark.parametrize("engine", ENGINES)
X = np.full(100_000, 0.25, np.float32)


def draw(engine, body, outputs="y", x=X):
    graph = f"(float{list(x.shape)} x) => ({outputs}) <float p={{0.3}}, bool on={{1}}> {{ {body} }}"
    return onnx_lower.compile(model(graph), engine).run({"x": x})


def test_normal(engine):
    (y,) = draw(engine, "y = RandomNormal<shape=[100000], mean=3.0, scale=2.0, seed=1.0>()")
    assert abs(y.mean() - 3) < 0.04 and abs(y.std() - 2) < 0.03
    assert abs(np.mean(np.abs(y - 3) < 2) - 0.6827) < 0.01


def test_uniform(engine):
    (y,) = draw(engine, "y = RandomUniformLike<low=-1.0, high=4.0, seed=1.0>(x)")
    assert y.min() >= -1 and y.max() < 4
    assert np.abs(np.histogram(y, 5, (-1, 4))[0] - 20_000).max() < 800


def test_bernoulli(engine):
    (y,) = draw(engine, "y = Bernoulli<seed=1.0>(x)")
    assert set(y) == {0, 1} and abs(y.mean() - 0.25) < 0.009


def test_multinomial(engine):
    shares = np.float32([[0.1, 0.6, 0.3]])
    (y,) = draw(engine, "y = Multinomial<sample_size=100000, seed=1.0>(x)", x=np.log(shares) + 5)
    assert np.abs(np.bincount(y[0]) / 1e5 - shares).max() < 0.01


def test_dropout_in_training(engine):
    y, kept = draw(engine, "y, m = Dropout<seed=1>(x, p, on)", "y, m")
    assert abs(kept.mean() - 0.7) < 0.009
    np.testing.assert_allclose(y, kept * 0.25 / 0.7, rtol=1e-6)


def test_a_seed_repeats_and_nothing_else_does(engine):
    body = "a = RandomNormalLike(x) b = RandomNormalLike(x) c = RandomNormalLike<seed=7.0>(x)"
    (a, b, c), (next_a, _, next_c) = (draw(engine, body, "a, b, c") for _ in range(2))
    assert (a != b).any() and (a != next_a).any() and (c == next_c).all()


def test_each_run_draws_anew(engine):
    program = onnx_lower.compile(
        model("() => (y) { y = RandomUniform<shape=[9], seed=1.0>() }"), engine
    )
    assert (program.run({})[0] != program.run({})[0]).any()
