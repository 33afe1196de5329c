"""Structured control flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.ir import Attribute, Block, Operation, OpTraits, Region, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator

from onnx_lower.dialects.errors import Invalid
from onnx_lower.dialects.torch.syntax import (
    NO_TRAITS,
    TorchOperation,
    attributes_text,
    parse_attributes,
    parse_operands,
    parse_typed,
    parse_types,
    print_values,
    signature_text,
    types_text,
)
from onnx_lower.dialects.types import BOOLEAN, INT

TERMINATOR = OpTraits(lambda: (IsTerminator(),))


def print_typed(printer: Printer, values: Sequence[SSAValue]) -> None:
    if values:
        print_values(printer, values)
        printer.print_string(f" : {types_text(values)}")


def parse_optional_typed(parser: Parser) -> Sequence[SSAValue]:
    operands = parse_operands(parser)
    return parse_typed(parser, operands) if operands else []


def only_block(region: Region, terminator: type[Operation]) -> tuple[Block, Operation]:
    block = region.first_block
    if block is None or block.next_block or not isinstance(block.last_op, terminator):
        raise Invalid(f"a region is one block that ends in {terminator.name}")
    return block, block.last_op


def _check_region(
    region: Region, takes: Sequence[Attribute], end: type[Operation], gives: Sequence[Attribute]
) -> None:
    block, last = only_block(region, end)
    if block.arg_types != tuple(takes) or last.operand_types != tuple(gives):
        raise Invalid("a region's types do not match the op's")


class YieldOp(TorchOperation):
    name, traits = "torch.prim.If.yield", TERMINATOR

    def print(self, printer: Printer) -> None:
        printer.print_string(attributes_text(self, printer) + " " * bool(self._operands))
        print_typed(printer, self._operands)

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        return cls.create(
            attributes=parse_attributes(parser), operands=parse_optional_typed(parser)
        )


class IfOp(TorchOperation):
    """`torch.prim.If %condition -> (R) {...} else {...}`"""

    name, traits = "torch.prim.If", NO_TRAITS

    def check_form(self) -> None:
        super().check_form()
        if self.operand_types != (BOOLEAN,) or len(self.regions) != 2:
            raise Invalid("takes a bool and two regions")
        for region in self.regions:
            _check_region(region, (), YieldOp, self.result_types)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        print_values(printer, self._operands)
        printer.print_string(f" -> ({types_text(self.results)}) ")
        printer.print_list(self.regions, printer.print_region, " else ")
        printer.print_string(attributes_text(self, printer))

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        condition = parser.resolve_operand(parser.parse_unresolved_operand(), BOOLEAN)
        parser.parse_punctuation("->")
        results, yes = parse_types(parser), parser.parse_region()
        parser.parse_keyword("else")
        regions = [yes, parser.parse_region()]
        return cls.create(
            operands=[condition],
            result_types=results,
            regions=regions,
            attributes=parse_attributes(parser),
        )


class ConditionOp(TorchOperation):
    """`torch.prim.Loop.condition %again, iter(%a : A)`"""

    name, traits = "torch.prim.Loop.condition", TERMINATOR

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        print_values(printer, self._operands[:1])
        printer.print_string(", iter(")
        print_typed(printer, self._operands[1:])
        printer.print_string(")" + attributes_text(self, printer))

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        again = parser.resolve_operand(parser.parse_unresolved_operand(), BOOLEAN)
        parser.parse_punctuation(",")
        parser.parse_keyword("iter")
        with parser.in_parens():
            carried = parse_optional_typed(parser)
        return cls.create(operands=[again, *carried], attributes=parse_attributes(parser))


class LoopOp(TorchOperation):
    """`torch.prim.Loop %limit, %start, init(%a) {...} : (!torch.int, !torch.bool, A) -> A`"""

    name, traits = "torch.prim.Loop", NO_TRAITS

    def check_form(self) -> None:
        super().check_form()
        carried = self.result_types
        if self.operand_types != (INT, BOOLEAN, *carried) or len(self.regions) != 1:
            raise Invalid("takes an int, a bool, a value for each result, and a region")
        _check_region(self.regions[0], (INT, *carried), ConditionOp, (BOOLEAN, *carried))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        print_values(printer, self._operands[:2])
        printer.print_string(", init(")
        print_values(printer, self._operands[2:])
        printer.print_string(") ")
        printer.print_list(self.regions, printer.print_region)
        printer.print_string(f"{attributes_text(self, printer)} : {signature_text(self)}")

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        unresolved = []
        for _ in range(2):
            unresolved.append(parser.parse_unresolved_operand())
            parser.parse_punctuation(",")
        parser.parse_keyword("init")
        unresolved += parser.parse_op_args_list()
        body, attributes = parser.parse_region(), parse_attributes(parser)
        operands = parse_typed(parser, unresolved)
        parser.parse_punctuation("->")
        return cls.create(
            operands=operands,
            result_types=parse_types(parser),
            regions=[body],
            attributes=attributes,
        )
