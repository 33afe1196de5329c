"""The project's own rules: imports run one way, the op set is small, and the docs work."""

import ast
import re
import shutil
import sys
import tomllib

import pytest

from onnx_lower.dialects.torch import OPS
from support import ROOT, command

LAYERS = ["dialects", "lowering", "compiler", "tools"]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPET = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((package + alias.name).split(".") for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    for path in (ROOT / layer).rglob("*.py"):
        for top, *rest in imported_modules(path):
            if top == "onnx_lower":
                home = rest[0] if rest and rest[0] in LAYERS else "compiler"
                assert LAYERS.index(home) <= LAYERS.index(layer), f"{path} imports {home}"


def test_no_import_circle_crosses_folders():
    paths = {
        (*path.relative_to(ROOT).with_suffix("").parts,): path
        for layer in LAYERS
        for path in (ROOT / layer).rglob("*.py")
    }

    def module_of(parts):
        parts = (*(() if parts and parts[0] in LAYERS else ("compiler",)), *parts)
        prefixes = (parts[:length] for length in range(len(parts), 0, -1))
        return next(m for prefix in prefixes for m in (prefix, (*prefix, "__init__")) if m in paths)

    front = "compiler", "__init__"  # it names everything, and imports it only on first use
    needs = {
        module: {module_of(rest) for top, *rest in imported_modules(path) if top == "onnx_lower"}
        - {front}
        for module, path in paths.items()
    }
    for module in paths:
        reached = {other for other in needs[module] if other[:-1] != module[:-1]}
        while more := set().union(*map(needs.get, reached)) - reached:
            reached |= more
        assert module not in reached, module


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    names = {".".join(("onnx_lower", *folder.relative_to(ROOT).parts)) for folder in folders}
    assert set(listed) == {name.replace(".compiler", "") for name in names}


def test_the_torch_op_set_stays_small():
    assert len(OPS) <= 145
    assert sum(name.startswith("onnx_lower.") for name in OPS) <= 15


def test_the_page_of_operators_is_current():
    page = command(sys.executable, ROOT / "docs/supported.py", check=True).stdout
    assert page == (ROOT / "docs/supported.md").read_text()
    assert "| none |" not in page.partition("## ai.onnx.ml")[0]


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_examples(path):
    done = command(sys.executable, path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if SNIPPET.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_snippets_in_the_docs(page, tmp_path):
    """Runs a page's `sh` and `python` blocks in order. `console` blocks install or take long."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for language, code in SNIPPET.findall(page.read_text("utf-8")):
        runner = ["sh", "-ec"] if language == "sh" else [sys.executable, "-c"]
        done = command(*runner, code, cwd=tmp_path)
        assert done.returncode == 0, f"{code}\n{done.stderr}"
