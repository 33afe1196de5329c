"""Prints the page of supported operators: python docs/supported.py > docs/supported.md"""

from itertools import groupby

import onnx

from onnx_lower.dialects.onnx.schemas import NEWEST_OPSETS, schema_of
from onnx_lower.lowering.onnx_to_torch.operators import import_all
from onnx_lower.lowering.onnx_to_torch.registry import LOWERINGS, lowering_of

INTRODUCTION = """# Supported operators

Generated from the registry by `docs/supported.py`. "Lowered by" names the file in
`lowering/onnx_to_torch/operators/`; *body* means that ONNX's own function body is inlined. An
attribute that a lowering does not handle is refused, never ignored."""


def lowered_by(domain, name, opset):
    if lowering := lowering_of(domain, name, opset):
        return lowering.function.__module__.rpartition(".")[2]
    return "*body*" if schema_of(domain, name, opset).has_body else None


def row(domain, name):
    defined = onnx.defs.has(name, domain)
    newest = NEWEST_OPSETS[domain] if defined else 1
    opsets = [n for n in range(1, newest + 1) if not defined or onnx.defs.has(name, n, domain)]
    ways = {opset: way for opset in opsets if (way := lowered_by(domain, name, opset))}
    span = "none" if not ways else f"{min(ways)}-{max(ways)}" if len(ways) > 1 else min(ways)
    return f"| {name} | {span if defined else 'any'} | {', '.join(dict.fromkeys(ways.values()))} |"


if __name__ == "__main__":
    import_all()
    print(INTRODUCTION)
    operators = {*LOWERINGS, *((s.domain, s.name) for s in onnx.defs.get_all_schemas())}
    for domain, group in groupby(sorted(operators), lambda pair: pair[0]):
        print(f"\n## {domain or 'ai.onnx'}\n\n| Operator | Opsets | Lowered by |\n|---|---|---|")
        print("\n".join(row(*operator) for operator in group))
