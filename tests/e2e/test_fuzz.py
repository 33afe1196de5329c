"""Seeded damage to our own files: only `onnx_lower.Error` may come out."""

import os
import random
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import onnx_lower
from onnx_lower.tools import lower
from support import text_of

HERE = Path(__file__).parent
ROUNDS = int(os.environ.get("ONNX_LOWER_FUZZ", "75"))
MODELS = [HERE / f"exported/{name}_script/model.onnx" for name in ("loop", "unet", "qdq")]


def with_changed_bytes(data, rng):
    at = rng.randrange(min(len(data), rng.choice([400, 4000, len(data)])))
    middle = rng.choice([b"", rng.randbytes(1), rng.randbytes(1), bytes([rng.randrange(12)])])
    return data[:at] + middle + (data[at + 1 :] if rng.random() < 0.95 else b"")


def with_changed_words(data, rng):
    words = re.findall(rb"[\w.%!]+|.", data, re.DOTALL)
    at = rng.choice([index for index, word in enumerate(words) if word.strip()])
    alike = [word for word in words if word[:1] == words[at][:1] or word.isdigit()]
    words[at] = rng.choice([b"", b"-1", b"9" * 30, rng.choice(words), *rng.choices(alike, k=4)])
    return b"".join(words)


def refusals(original, path, change, use):
    count = 0
    for seed in range(ROUNDS):
        path.write_bytes(change(original, random.Random(seed)))
        try:
            use()
        except onnx_lower.Error:
            count += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    return count


@pytest.mark.parametrize("source", MODELS, ids=lambda path: path.parent.name)
def test_models(source, tmp_path):
    path = tmp_path / "m.onnx"
    assert refusals(
        source.read_bytes(), path, with_changed_bytes, lambda: text_of(onnx_lower.lower(path))
    )


@pytest.mark.parametrize("source", MODELS, ids=lambda path: path.parent.name)
@pytest.mark.parametrize("emit", ["onnx", "torch"])
@pytest.mark.parametrize("change", [with_changed_bytes, with_changed_words])
def test_text(source, emit, change, tmp_path):
    path, text = tmp_path / "m.mlir", text_of(onnx_lower.lower(source, emit=emit))
    assert refusals(text, path, change, lambda: onnx_lower.compile(path, "interpreter"))


def test_weight_files(tmp_path):
    shutil.copy(HERE / "format_1/beside.mlir", tmp_path)
    original, path = (
        (HERE / "format_1/beside.safetensors").read_bytes(),
        tmp_path / "beside.safetensors",
    )
    assert refusals(
        original, path, with_changed_bytes, lambda: onnx_lower.load(tmp_path / "beside.mlir")
    )


@pytest.mark.parametrize(
    "option, value", [("--dim", b"in0_0=2"), ("--shape", b"in0=1x3x?x8"), ("--outputs", b"in0,in0")]
)
def test_option_values(option, value, tmp_path, monkeypatch):
    monkeypatch.setattr(lower, "gc", type("Untouched", (), {"disable": int, "freeze": int}))
    statuses = set()
    for seed in range(ROUNDS // 3):
        text = os.fsdecode(with_changed_bytes(value, random.Random(seed)))
        monkeypatch.setattr(
            sys, "argv", ["", str(MODELS[1]), f"{option}={text}", "-o", str(tmp_path / "o")]
        )
        with suppress(SystemExit):
            statuses.add(lower.main())
    assert 1 in statuses and statuses <= {0, 1}
