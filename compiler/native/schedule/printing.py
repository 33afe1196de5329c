"""A schedule as text, for a person to read."""

from __future__ import annotations

from collections.abc import Iterator

from onnx_lower.native.schedule.commands import Buffer, Call, Pointer, Schedule


def schedule_text(schedule: Schedule) -> str:
    names: dict[Buffer, str] = {}

    def word(argument: object) -> str:
        if not isinstance(argument, Pointer):
            return str(argument)
        stem = "buffer" if argument.buffer.constant is None else "constant"
        return f"{names.setdefault(argument.buffer, f'{stem}{len(names)}')}[{argument.offset}]"

    def lines(call: Call, indent: str) -> Iterator[str]:
        given = {name: call.arguments[name] for name in call.kernel.words if name in call.arguments}
        plain = (f"{name}={word(x)}" for name, x in given.items() if not isinstance(x, Call))
        yield f"{indent}{call.kernel.name}({', '.join(plain)})\n"
        for name, inner in given.items():
            if isinstance(inner, Call):
                yield from lines(inner, f"{indent}  {name}: ")

    return "".join(
        f"# {command.origin}\n{''.join(lines(command.call, ''))}" for command in schedule.commands
    )
