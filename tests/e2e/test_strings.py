"""Splitting, matching and counting text."""

import sys

import numpy as np
import pytest
from onnx import helper

import onnx_lower
from onnx_lower.checker.systems import SYSTEMS
from onnx_lower.dialects.errors import Error
from support import assert_matches, assert_runs, assert_same, model, onnxruntime

TEXTS = ["", "a", "ab;cd  é 日本;", " abab\nb a1 "]
POOL = {"ngram_counts": [0, 2, 6], "ngram_indexes": [4, 0, 2, 1, 5]}
GRAMS = [1, 3, 1, 2, 2, 2, 0, 1, 2]


def node(operator, inputs, outputs="y", **attributes):
    proto = model(f"({inputs} x) => ({outputs}) {{ {outputs} = {operator}(x) }}")
    proto.graph.node[0].attribute.extend(
        helper.make_attribute(*item) for item in attributes.items()
    )
    return proto


def tokenizer(shape="N", **attributes):
    defaults = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    return node("com.microsoft.Tokenizer", f"string[{shape}]", **defaults | attributes)


def vectorizer(inputs, **attributes):
    defaults = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 0}
    return node("TfIdfVectorizer", inputs, **defaults | POOL | attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"separators": [" "]},
        {"separators": [";", r"\s+"], "mincharnum": 2, "mark": 1},
        {"separators": ["a|ab"]},
        {"separators": [r"\b"]},
        {"separators": [".+", "\n"], "mark": 1},
        {"separators": [""], "mark": 1},
        {"tokenexp": "."},
        {"tokenexp": r"\pL+", "mincharnum": 2},
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": "[a-zA-Z0-9_]+", "mincharnum": 2, "mark": 1},
        {"tokenexp": "(a)|(ab)"},
        {"tokenexp": "[ab]*"},
        {"tokenexp": "^.|b a|ab", "mincharnum": 3},
    ],
    ids=str,
)
def test_tokenizer(attributes):
    assert_matches(tokenizer(**attributes), x=TEXTS)


@pytest.mark.parametrize("shape", [(2, 2), (0,), (2, 0), (0, 2)])
def test_tokenizer_shapes(shape):
    proto = tokenizer(",".join(map(str, shape)), separators=[" "], mark=1)
    assert_matches(proto, x=np.reshape(TEXTS[: np.prod(shape)], shape))


@pytest.mark.parametrize(
    "pattern", ["[[:alpha:]]+", r"\pL+\z", r"\Qa.\E|\x{e9}", "(?i)É", r"\w+", "a$", "a|ab"]
)
def test_patterns_are_those_of_re2(pattern):
    proto = node("RegexFullMatch", "string[N]", pattern=pattern)
    assert_matches(proto, x=["", "a", "ab", "a.", "é", "a\n", "日本"])


@pytest.mark.parametrize("pattern", ["(?=a)", r"(a)\1", "(", "\n["])
def test_a_bad_pattern_is_one_quiet_error(pattern, capfd):
    for proto in node("RegexFullMatch", "string[N]", pattern=pattern), tokenizer(tokenexp=pattern):
        with pytest.raises(Error, match="bad pattern") as caught:
            onnx_lower.lower(proto)
        assert len(str(caught.value).splitlines()) == 2
    assert not capfd.readouterr().err


def test_bytes_are_decoded_after_a_call_with_text():
    program = onnx_lower.compile(node("RegexFullMatch", "string[N]", pattern="é"))
    for word in "é", "é".encode():
        (matches,) = program.run({"x": np.array([word, "e"], object)})
        assert matches.tolist() == [True, False]


def test_only_running_a_pattern_needs_re2(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    program = onnx_lower.compile(node("RegexFullMatch", "string[N]", pattern="a"))
    with pytest.raises(Error, match=r"pip install 'onnx-lower\[regex\]'"):
        program.run({"x": np.array(["a"], object)})


@pytest.mark.parametrize("limit", [0, 1, 5])
def test_splitting_on_spaces_leaves_none_at_the_ends(limit):
    proto = node("StringSplit", "string[N]", "y, counts", maxsplit=limit)
    assert_matches(proto, x=[" a  b c ", "d ", "  "])


@pytest.mark.parametrize("shape", ["3,20", "N,L"])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"mode": "IDF", "min_gram_length": 2, "max_skip_count": 2},
        {"mode": "TFIDF", "max_gram_length": 2, "max_skip_count": 1000},
        {"mode": "IDF", "ngram_indexes": [1, 1, 0, 0, 3]},
    ],
    ids=str,
)
def test_counting_ngrams(shape, attributes):
    x = np.random.default_rng(0).integers(0, 5, (3, 20))
    assert_matches(vectorizer(f"int32[{shape}]", pool_int64s=GRAMS, **attributes), x=x)


@pytest.mark.parametrize("length", [0, 1, 2, 9])
def test_counting_strings(length):
    proto = vectorizer("string[L]", pool_strings=[*map(str, GRAMS)], max_skip_count=1)
    assert_matches(proto, x=list("120122312"[:length]))


@pytest.mark.parametrize(
    ("mode", "indexes", "expected"),
    [
        ("TFIDF", [2, 0, 1], [1 * 0.2, 3 * 0.4, 2 * 0.1]),
        ("IDF", [4, 0, 1], [0.2, 0.4, 0, 0, 0.1]),
        ("TFIDF", [1, 0, 1], [1 * 0.2, 2 * 0.1 + 3 * 0.4]),
    ],
)
def test_weights_follow_the_pool(mode, indexes, expected):
    """So the spec says. Both references take them in the order of the columns."""
    pool = {"pool_int64s": [1, 2, 3], "ngram_counts": [0], "weights": [0.1, 0.2, 0.4]}
    proto = vectorizer("int64[6]", mode=mode, max_gram_length=1, ngram_indexes=indexes, **pool)
    assert_runs(proto, {"x": np.array([1, 1, 2, 3, 3, 3])}, [np.float32(expected)])


@pytest.mark.parametrize(
    ("proto", "message"),
    [
        (tokenizer(), "needs separators or a tokenexp"),
        (tokenizer(tokenexp="a", mincharnum=0), "must be positive"),
        (tokenizer(tokenexp=".", mincharnum=2), "must be 1"),
        (vectorizer("string[L]", pool_int64s=GRAMS), "a pool of the input's type"),
        (vectorizer("int64[L]", pool_int64s=GRAMS[:-1]), "whole 3-grams"),
        (vectorizer("int64[L]", pool_int64s=GRAMS, ngram_indexes=[0]), "an index for each"),
        (vectorizer("int64[L]", pool_int64s=GRAMS, weights=[1.0]), "one weight for each"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_attributes(proto, message):
    with pytest.raises(Error, match=message):
        onnx_lower.lower(proto)


@pytest.mark.parametrize("shape", ["3,6", "N,L"])
def test_counting_integers_through_iree(shape):
    proto = vectorizer(f"int64[{shape}]", pool_int64s=GRAMS, max_skip_count=20)
    feeds = {"x": np.random.default_rng(0).integers(0, 4, (3, 6))}
    assert_same(SYSTEMS["iree"].run(proto, feeds), onnxruntime(proto, feeds))
