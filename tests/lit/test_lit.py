from pathlib import Path

import pytest

from support import command

FILES = sorted(
    path for suffix in ("onnxtxt", "mlir") for path in Path(__file__).parent.rglob(f"*.{suffix}")
)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_lit(path, tmp_path):
    done = command("lit", "-v", f"--param=scratch={tmp_path}", path)
    assert done.returncode == 0, done.stdout + done.stderr
