"""Cuts large tensors out of a serialized model, so that protobuf never copies them."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import StringStringEntryProto, TensorProto

IN_MODEL_FILE = "\0"  # the `location` of a tensor that was cut out; no path can be this
_LARGE = 4096  # bytes; smaller messages are passed on unread
_MAX_DEPTH = 100  # protobuf's own limit
_RAW_DATA = 9

# The fields that lead to tensors, by message and field number.
_CHILDREN: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {_RAW_DATA: "payload"},
}
# A message with one of these fields is a long list, which is slow to read and holds no tensor.
_LISTS = {"attribute": (7, 8, 9), "tensor": (6,)}


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        value, at = value | (byte & 127) << shift, at + 1
        if byte < 128:
            return value, at
    raise ValueError("a number is too long")


def _varint(value: int) -> bytes:
    groups = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def _large_fields(
    data: memoryview, kind: str, at: int, end: int
) -> Iterator[tuple[int, int, int, int]]:
    """The number, start, payload start and end of each."""
    while at < end:
        start = at
        tag, at = _read_varint(data, at)
        if tag >> 3 in _LISTS.get(kind, ()):
            return
        if tag & 7 == 0:
            at = _read_varint(data, at)[1]
        elif tag & 7 == 2:
            size, at = _read_varint(data, at)
            if _LARGE <= size <= end - at:
                yield tag >> 3, start, at, at + size
            at += size
        elif tag & 7 in (1, 5):
            at += 8 if tag & 7 == 1 else 4
        else:
            raise ValueError("unknown wire type")
    if at != end:
        raise ValueError("a field is cut short")


def _reference(offset: int, length: int) -> bytes:
    entries = {"location": IN_MODEL_FILE, "offset": offset, "length": length}
    external = [StringStringEntryProto(key=key, value=str(value)) for key, value in entries.items()]
    return bytes(
        TensorProto(data_location=TensorProto.EXTERNAL, external_data=external).SerializeToString()
    )


def _stripped(data: memoryview, kind: str, at: int, end: int, depth: int) -> bytes:
    if depth > _MAX_DEPTH:
        raise ValueError("messages nest too deeply")
    pieces: list[bytes | memoryview] = []
    reference = b""  # goes last, where it overrides the tensor's own data_location
    for number, start, payload, stop in _large_fields(data, kind, at, end):
        if child := _CHILDREN[kind].get(number):
            pieces.append(data[at:start])
            at = stop
            if child == "payload":
                reference = _reference(payload, stop - payload)
            else:
                inner = _stripped(data, child, payload, stop, depth + 1)
                pieces += [_varint(number << 3 | 2), _varint(len(inner)), inner]
    return b"".join([*pieces, data[at:end], reference])


def without_payloads(data: memoryview) -> bytes:
    """The model, with each large tensor turned into external data that points back into `data`."""
    try:
        return _stripped(data, "model", 0, len(data), 0)
    except IndexError:
        raise ValueError("a field is cut short") from None
