"""Steady time on folders in the ONNX test layout: models.py SYSTEM,PEER,... FOLDER..."""

import sys
from pathlib import Path

import onnx
from common import race


def cases(folders):
    for model in sorted(model for folder in folders for model in Path(folder).rglob("model.onnx")):
        tensors = map(onnx.load_tensor, (model.parent / "test_data_set_0").glob("input_*.pb"))
        yield (
            model.parent.name,
            model,
            {x.name: onnx.numpy_helper.to_array(x).copy() for x in tensors},
        )


if __name__ == "__main__":
    race(cases(sys.argv[2:]), sys.argv[1].split(","), seconds=1.5)
