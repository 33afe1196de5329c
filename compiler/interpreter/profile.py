"""Where a program's time goes, by ONNX node."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx_lower.dialects.names import Origin


@dataclass
class NodeTime:
    seconds: float = 0
    native: dict[str, None] = field(default_factory=dict)  # the names of its kernels
    interpreted: dict[str, None] = field(default_factory=dict)  # and of its other ops


class Profile:
    """Pass one to `compile`; every run adds to it. A fused kernel counts for its main node."""

    def __init__(self) -> None:
        self.nodes: dict[Origin | None, NodeTime] = defaultdict(NodeTime)

    def add(self, origin: Origin | None, name: str, native: bool, seconds: float) -> None:
        entry = self.nodes[origin]
        entry.seconds += seconds
        (entry.native if native else entry.interpreted)[name] = None

    def table(self, runs: int, limit: int = 25) -> str:
        ranked = sorted(self.nodes.items(), key=lambda item: -item[1].seconds)
        total = sum(entry.seconds for _, entry in ranked) or 1
        lines = [f"{'ms':>9} {'share':>6}  node: kernels"]
        for origin, entry in ranked[:limit]:
            names = [*entry.native, *(f"{name} (interpreter)" for name in entry.interpreted)]
            lines.append(
                f"{entry.seconds / runs * 1e3:9.3f} {entry.seconds / total:6.1%}  "
                f"{origin or 'inputs'}: {', '.join(names)}"
            )
        if rest := [entry.seconds for _, entry in ranked[limit:]]:
            lines.append(
                f"{sum(rest) / runs * 1e3:9.3f} {sum(rest) / total:6.1%}  {len(rest)} other nodes"
            )
        interpreted = sorted({name for _, entry in ranked for name in entry.interpreted})
        return "\n".join([*lines, f"in the interpreter: {', '.join(interpreted) or 'nothing'}"])
