"""Every folder below this one that holds a model.onnx and test_data_set_N folders is a test."""

from pathlib import Path

import pytest

import onnx_lower
from support import ENGINES, assert_same, read_case

HERE = Path(__file__).parent
FOLDERS = sorted({data.parent for data in HERE.rglob("test_data_set_0")})


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("engine", ENGINES)
def test_saved_case(folder, engine):
    limits, data_sets = read_case(folder)
    program = onnx_lower.compile(folder / "model.onnx", engine)
    for feeds, expected in data_sets:
        assert_same(
            program.run(feeds), expected, limits.get("rtol", 1e-4), limits.get("atol", 1e-5)
        )
