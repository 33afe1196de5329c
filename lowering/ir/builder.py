"""The one builder of torch ops: it infers types, folds, reuses equal ops and stamps origins."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from xdsl.ir import Attribute

from onnx_lower.dialects.dtypes import BOOL, I64, STRING, Array, DType
from onnx_lower.dialects.errors import Invalid, Unsupported
from onnx_lower.dialects.literals import SMALL, Literal, contents
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.sizes import Condition, Size, Symbol, Term, Truth, call_of, same, term
from onnx_lower.dialects.torch.record import AnyOp, TensorInfo
from onnx_lower.dialects.types import BOOLEAN, INT, MAX_RANK, TensorType
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import ACTIVE
from onnx_lower.lowering.ir.folding import MAX_TERM_LENGTH, fold
from onnx_lower.lowering.ir.graph import LITERAL, Attributes, Block, Constant, Graph, Node, Opaque
from onnx_lower.lowering.ir.rules import Rules
from onnx_lower.lowering.ir.tensor import Tensor

_SCALARS = {INT: INT, BOOLEAN: BOOLEAN}  # so that they can be told by identity


class Builder:
    """Appends to `graph`. Without `rules`, only the integers that decide shapes are folded."""

    def __init__(self, graph: Graph, rules: Rules | None = None, folds: bool = True) -> None:
        self.graph, self.rules, self.folds = graph, rules, folds
        self.block, self.depth = graph.body, 0
        self.open_blocks: list[Block] = []  # the regions around what is being built
        self.origin: Origin | None = None
        self.attributes: Attributes | None = None  # stamped on each new node, like the origin
        self.keeps_tagged_ops = False  # whether those then stay as they are, unfolded
        self.before_asserting: Callable[[Condition], None] | None = None
        self._literals: dict[Any, Tensor] = {}
        # What holds in the current region: built ops, asserted conditions and equal sizes.
        self._known: dict[Any, Any] = {}
        self._equal: dict[str, Size] = {}

    def __enter__(self) -> Self:
        self._token = ACTIVE.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        ACTIVE.reset(self._token)

    def op(self, record: AnyOp, args: tuple[Any, ...], inferred: Any = None) -> Any:
        """Gives the op's result, or a tuple of several. `args` are its `operands`."""
        key = (record, *[repr(arg) if type(arg) is float else arg for arg in args])
        is_shared = not (record.random or self.attributes)
        result = self._known.get(key) if is_shared else None
        if result is None:
            result = self.build(record, args, record.infer(*args) if inferred is None else inferred)
            if is_shared:
                self._known[key] = result
        return result

    def once(self, key: object, build: Callable[[], Any]) -> Any:
        """What `build` gives, or what it gave earlier in this region or one around it."""
        if key not in self._known:
            self._known[key] = build()
        return self._known[key]

    def build(self, record: AnyOp, args: tuple[Any, ...], inferred: Any) -> Any:
        """`op`, without looking for an equal op."""
        if isinstance(inferred, int | Term | Condition):
            return inferred
        if self.folds and not (self.attributes and self.keeps_tagged_ops):
            if (folded := fold(record, args, inferred, self.rules is None)) is not None:
                return self.from_elements(folded, inferred.dtype)
            rule = self.rules.get(record) if self.rules else None
            if rule and (simpler := rule(args, inferred)) is not None:
                return simpler
        node = Node(record, args, self.origin)
        if isinstance(inferred, tuple):
            return self.append(node, inferred)
        return self.append(node, [inferred])[0]

    def typed(self, record: AnyOp, operand: object, result: TensorInfo | Attribute) -> Any:
        """For the ops whose result type does not follow from their one operand."""
        return self.append(Node(record, record.operands(operand), self.origin), [result])[0]

    @contextmanager
    def tagging(self, attributes: Attributes) -> Iterator[None]:
        """The ops that are built meanwhile get these attributes too."""
        outer = self.attributes
        self.attributes = {**(outer or {}), **attributes}
        try:
            yield
        finally:
            self.attributes = outer

    def append(self, node: Node, results: Sequence[object]) -> tuple[Any, ...]:
        """Adds a node as it is. Scalar results come back as sizes and conditions."""
        node.attributes = self.attributes or None
        node.results = tuple([self.value(result, node) for result in results])
        self.block.nodes.append(node)
        return tuple(map(self.usable, node.results))

    def value(self, like: Any, node: Node | None = None) -> Tensor | Opaque:
        """A new value for a shape rule's result, with a fresh symbol for each unknown size."""
        if isinstance(like, TensorType) and like.shape is not None:
            like = TensorInfo(like.shape, like.dtype)
        if not isinstance(like, TensorInfo):
            return Opaque(_SCALARS.get(like, like), node, self.depth)
        tensor = Tensor(like.shape, like.dtype, node, self.depth)
        for size in like.shape:
            if type(size) is not int:
                tensor.shape = tuple([self._size(tensor, *at) for at in enumerate(like.shape)])
                break
        if len(like.shape) > MAX_RANK or any(type(n) is int and n >= 2**63 for n in like.shape):
            raise Unsupported(f"a tensor would have over {MAX_RANK} axes, or a size over int64")
        return tensor

    def _size(self, tensor: Tensor, axis: int, size: Size | None) -> Size:
        if size is None:
            return self.symbol(tensor, axis)
        size = self.canonical(size)
        if isinstance(size, Term) and len(size.key) > MAX_TERM_LENGTH:
            self._equal[size.key] = self.symbol(tensor, axis)
            return self._equal[size.key]
        return size

    def symbol(self, source: Any, axis: int | None, signed: bool = False) -> Term:
        self.graph.symbol_count += 1
        return term(Symbol(self.graph.symbol_count, source, axis, signed))

    def usable(self, value: Any, counts: bool = False) -> Any:
        """A scalar as a size or a condition. One that `counts` is never negative."""
        if isinstance(value, Opaque) and value.type is INT:
            counts |= value.node is not None and value.node.op is aten.list_length
            return self.symbol(value, None, signed=not counts)
        if isinstance(value, Opaque) and value.type is BOOLEAN:
            return self.symbol(value, None) != 0
        return value

    def literal(self, literal: Literal, attributes: Attributes | None = None) -> Tensor:
        """One with attributes is not looked into, so that it stays."""
        array = None if attributes else literal.array
        key: object = id(literal)
        if array is not None and array.size <= SMALL:
            key = literal.dtype, literal.shape, contents(array)
        if key not in self._literals:
            node = Node(LITERAL, Constant(literal), self.origin, attributes=attributes or None)
            tensor = self._literals[key] = Tensor(literal.shape, literal.dtype, node, 0)
            tensor.value, node.results = array, (tensor,)
        return self._literals[key]

    def from_elements(self, elements: Array, dtype: DType) -> Tensor:
        """A tensor from an array of values, or from an object array of sizes."""
        if elements.dtype == object and dtype != STRING:
            if any(isinstance(element, Term) for element in elements.flat):
                return self._followed(elements, dtype)
            elements = elements.astype(I64).astype(dtype)
        return self.literal(Literal.of(elements))

    def _followed(self, elements: Array, dtype: DType) -> Tensor:
        items = tuple(elements.flat)
        key = (items, elements.shape, dtype)
        if key not in self._known:
            node = Node(aten.tensor, aten.tensor.operands(items, dtype), self.origin)
            (tensor,) = self.append(node, [TensorInfo((len(items),), dtype)])
            if elements.ndim != 1:
                tensor.elements = elements.reshape(-1)
                node = Node(aten.view, aten.view.operands(tensor, elements.shape), self.origin)
                (tensor,) = self.append(node, [TensorInfo(elements.shape, dtype)])
            tensor.elements = elements
            self._known[key] = tensor
        result: Tensor = self._known[key]
        return result

    def truth(self, flag: Tensor) -> Truth:
        """The condition that a tensor of one bool holds."""
        known = flag.value if flag.elements is None else flag.elements
        if known is not None and known.size == 1 and flag.dtype == BOOL:
            element = known.item()
            chosen = call_of(element, "select")
            return chosen[0] if chosen and chosen[1:] == (1, 0) else element != 0  # type: ignore[no-any-return]
        return self.op(aten.truth, aten.truth.operands(flag))  # type: ignore[no-any-return]

    def knows(self, condition: Truth) -> bool:
        """Whether the condition is certain to hold here."""
        if not isinstance(condition, Condition):
            return bool(condition)
        left, right = condition.args
        match condition.relation:
            case "eq" if same(self.canonical(left), self.canonical(right)):
                return True
            case "or" if self.knows(left) or self.knows(right):
                return True
        return condition.key in self._known

    def require(self, condition: Truth, message: str) -> None:
        if not isinstance(condition, Condition):
            if not condition:
                raise Invalid(message)
        elif condition.relation == "and":
            for part in condition.args:
                self.require(part, message)
        elif not self.knows(condition):
            if self.before_asserting:
                self.before_asserting(condition)
            operands = aten.runtime_assert.operands(condition, message)
            self.append(Node(aten.runtime_assert, operands, self.origin), ())
            self.assume(condition)

    def assume(self, condition: Truth, equalities: bool = True) -> None:
        if not isinstance(condition, Condition):
            return
        self._known[condition.key] = True
        if equalities and condition.relation == "eq":
            sides = map(self.canonical, condition.args)
            kept, dropped = sorted(sides, key=lambda n: (isinstance(n, Term), len(str(n)), str(n)))
            if isinstance(dropped, Term) and not same(kept, dropped):
                self._equal[dropped.key] = kept

    def canonical(self, size: Size) -> Size:
        """One representative of all the sizes that were asserted to be equal."""
        if not self._equal:
            return size
        while isinstance(size, Term) and size.key in self._equal:
            size = self._equal[size.key]
        if chosen := call_of(size, "select"):
            yes, no = self.canonical(chosen[1]), self.canonical(chosen[2])
            return yes if same(yes, no) else size
        return size

    @contextmanager
    def region(self, block: Block) -> Iterator[Block]:
        """Builds inside `block`; what is learned there is forgotten on leaving."""
        outer, known = self.block, self.checkpoint()
        self.block, self.depth = block, self.depth + 1
        self.open_blocks.append(block)
        try:
            yield block
        finally:
            self.block, self.depth = outer, self.depth - 1
            self.open_blocks.pop()
            self.forget_since(known)

    def checkpoint(self) -> tuple[int, int]:
        return len(self._known), len(self._equal)

    def forget_since(self, checkpoint: tuple[int, int]) -> None:
        for table, size in zip((self._known, self._equal), checkpoint):
            while len(table) > size:
                table.popitem()

    def declare_inputs(self) -> list[Any]:
        self.block.args = tuple(self.value(declared.type) for declared in self.graph.inputs)
        return list(self.block.args)

    def share_argument_sizes(self) -> None:
        """Gives one symbol to the arguments' sizes that have been asserted to be equal."""
        for value in self.block.args:
            if isinstance(value, Tensor):
                shared = map(self.canonical, value.shape)
                value.shape = tuple(
                    new if isinstance(new, Term) and isinstance(new.atom, Symbol) else old
                    for old, new in zip(value.shape, shared)
                )
