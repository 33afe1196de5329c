"""The C header of a library."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from string import Template

from onnx_lower.native.runtime.state import Status
from onnx_lower.running.library import Description, Port

_HEADER = Template("""\
/* A model that onnx-lower has compiled. Link with -lm -lpthread.
 *
$tensors
 */
#ifndef ONNX_LOWER_${p}_H
#define ONNX_LOWER_${p}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef ONNX_LOWER_INTERFACE_VERSION
#define ONNX_LOWER_INTERFACE_VERSION $version

typedef struct {
  void *data;           /* dense, row-major; a type narrower than a byte takes a byte */
  const int64_t *shape;
  int32_t rank;
  int32_t type;         /* ONNX's TensorProto.DataType */
} onnx_lower_tensor;

typedef struct {
  const char *name;
  const int64_t *shape; /* -1 where a size is known only at run time */
  int32_t rank;
  int32_t type;
} onnx_lower_declaration;

enum {
$statuses
};
#endif

typedef struct ${p}_session ${p}_session;

extern const int32_t ${p}_interface_version, ${p}_input_count, ${p}_output_count;
extern const onnx_lower_declaration ${p}_inputs[], ${p}_outputs[];

/* 0 threads: the cores that the process may use. One thread at a time may use a session.
 * Gives NULL only if there is no memory. Any other fault is what each run then gives. */
${p}_session *${p}_create(int32_t threads);
/* The same, for weights that have a file of their own and are not beside the library. */
${p}_session *${p}_create_with_weights(int32_t threads, const char *path);

/* Gives 0, or an error code. Fills `outputs`, which stay valid until the session's next run, and
 * may be among its inputs. The session can run again after an error. */
int32_t ${p}_run(${p}_session *, const onnx_lower_tensor *inputs, onnx_lower_tensor *outputs);
/* Why the last run failed. */
const char *${p}_error(const ${p}_session *);
void ${p}_destroy(${p}_session *);

#ifdef __cplusplus
}
#endif

#endif
""")


def _quoted(name: str) -> str:
    """Nothing in it can end a comment."""
    return json.dumps(name).replace("*", "\\u002a")


def _listed(title: str, ports: Sequence[Port]) -> Iterator[str]:
    yield f" * {title}:"
    for at, port in enumerate(ports):
        names = (_quoted(name) if name else "?" for name in [*port.dims, *[""] * len(port.shape)])
        sizes = ", ".join(
            name if size is None else str(size) for size, name in zip(port.shape, names)
        )
        yield f" *   {at}: {_quoted(port.name)}, {port.type.dtype.name}[{sizes}]"


def header_text(about: Description) -> str:
    statuses = [status for status in Status if status is not Status.INTERRUPTED]
    return _HEADER.substitute(
        p=about.prefix,
        version=about.version,
        tensors="\n".join([*_listed("Inputs", about.inputs), *_listed("Outputs", about.outputs)]),
        statuses=",\n".join(f"  ONNX_LOWER_{status.name} = {status.value}" for status in statuses),
    )
