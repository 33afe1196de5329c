"""onnx-lower-opt: xdsl-opt, with our dialects and passes, and our quick parser and printer."""

from __future__ import annotations

from onnx_lower.tools._command import run_command


def _optimize() -> None:
    from onnx_lower.running.locking import compiling
    from onnx_lower.text.driver import Driver

    with compiling():
        Driver().run()


def main() -> int:
    return run_command("onnx-lower-opt", _optimize)
