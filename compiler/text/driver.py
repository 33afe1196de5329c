"""xdsl-opt's driver, with errors that have no traceback and outputs that are whole or absent."""

from __future__ import annotations

import argparse
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from onnx_lower.data.files import file_contents, output_stream, standard_input
from onnx_lower.dialects.errors import Error
from onnx_lower.text.parsing import parse_module
from onnx_lower.text.printing import write_module
from onnx_lower.text.saving import default_weights, save_module

_SEPARATOR = b"// -----"


class Driver(xDSLOptMain):
    def __init__(self) -> None:
        try:
            super().__init__(description="Run passes on IR of the onnx, torch and linalg dialects.")
        except (ValueError, ParseError, DiagnosticException) as error:
            raise Error(f"bad pipeline: {getattr(error, 'msg', error)}") from None

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        arg_parser.add_argument(
            "--weights", metavar="inline|elide|FILE.safetensors", help="as for onnx-lower"
        )

    def _transformed(self, data: object, name: str, folder: Path) -> ModuleOp | Error:
        """An error that the options ask to see as output is returned."""
        expected = self.args.parsing_diagnostics or self.args.verify_diagnostics
        try:
            module = parse_module(data, name, folder, self.ctx, verify=not self.args.disable_verify)
            try:
                self.apply_passes(module) if self.args.passes else None
            except DiagnosticException as error:
                raise Error(str(error)) from None
        except Error as error:
            if not expected:
                raise
            return error
        return module

    def run(self) -> None:
        args = self.args
        source = Path(args.input_file) if args.input_file not in (None, "-") else None
        data = file_contents(source).obj if source else standard_input()
        chunks = bytes(data).split(_SEPARATOR) if args.split_input_file else [data]
        results = [
            self._transformed(chunk, str(source or "stdin"), source.parent if source else Path())
            for chunk in chunks
        ]
        output = Path(args.output_file) if args.output_file else None
        weights = args.weights or default_weights(output)
        stock = (
            args.target != "mlir"
            or args.print_op_generic
            or args.print_no_properties
            or args.syntax_highlight
        )
        if len(results) == 1 and isinstance(results[0], ModuleOp) and not stock:
            return save_module(results[0], output, weights)
        if weights not in ("inline", "elide"):
            raise Error("a weights file goes with one module, in the usual syntax")
        with output_stream(output) as stream:
            for index, result in enumerate(results):
                stream.write(_SEPARATOR + b"\n" if index else b"")
                if isinstance(result, Error) or stock:
                    stream.write(
                        (
                            f"{result}\n"
                            if isinstance(result, Error)
                            else self.output_resulting_program(result)
                        ).encode()
                    )
                else:
                    write_module(result, stream, elide=weights == "elide")
