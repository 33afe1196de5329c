"""What can be checked: our engines, our text through other tools, and a user's own back end."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import onnx

from onnx_lower import api
from onnx_lower.checker import compilers
from onnx_lower.checker.backends import Command, Factory, run_factory
from onnx_lower.checker.runners import Feeds, Runner
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.pipeline import Emit


class System(NamedTuple):
    name: str
    run: Runner
    emit: Emit | None = None  # the dialect of ours that it takes
    fuses: bool = False  # whether it gets our integer form, which may be a step off


def _engine(engine: Any, model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    return api.compile(model, engine).run(feeds)


SYSTEMS = {
    system.name: system
    for system in [
        System("native", partial(_engine, "native"), "torch", fuses=True),
        System("interpreter", partial(_engine, "interpreter"), "torch"),
        System("iree", partial(compilers.iree, "torch"), "torch"),
        System("iree-linalg", partial(compilers.iree, "linalg"), "linalg", fuses=True),
        System("iree-onnx", partial(compilers.iree, "onnx"), "onnx"),
        System("tosa", compilers.tosa, "tosa", fuses=True),
        System("stablehlo", compilers.xla, "stablehlo", fuses=True),
    ]
}


def chosen_system(system: str | Factory, command: str | None, timeout: float) -> System:
    if command is not None:
        return System(quoted(command), Command.of_program(command, timeout))
    if callable(system):
        return System(getattr(system, "__name__", "the back end"), partial(run_factory, system))
    if ":" in system:
        return System(quoted(system), Command.of_function(system, timeout))
    if system not in SYSTEMS:
        raise Error(f"the systems are {', '.join(SYSTEMS)} and any MODULE:FUNCTION")
    return SYSTEMS[system]
