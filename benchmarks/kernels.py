"""Data movement at several sizes and types, beside onnxruntime and OpenVINO: kernels.py"""

from common import inputs_for, model_from, race

# `{t}` is the element type, and `{n}` a size that is scaled.
KERNELS = {
    "depth_to_space_dcr": ("{t}[1,64,{n},{n}] x", 'y = DepthToSpace<blocksize=2, mode="DCR">(x)'),
    "depth_to_space_crd": ("{t}[1,27,{n},{m}] x", 'y = DepthToSpace<blocksize=3, mode="CRD">(x)'),
    "space_to_depth": ("{t}[4,3,{m},{m}] x", "y = SpaceToDepth<blocksize=2>(x)"),
    "transpose": ("{t}[{wide},{tall},1] x", "y = Transpose<perm=[1,0,2]>(x)"),
    "to_channels_first": ("{t}[1,{wide},{m},3] x", "y = Transpose<perm=[0,3,1,2]>(x)"),
    "transpose_reversed": ("{t}[1,67,1,{n},{n}] x", "y = Transpose<perm=[4,2,3,0,1]>(x)"),
    "where_mask": ("bool[2,1,{m},{n}] c, {t}[2,12,{m},{n}] a, {t} b", "y = Where(c, a, b)"),
    "upsample": (
        "{t}[1,16,{n},{n}] x",
        "s = Constant<value=float[4]{{1,1,2,2}}>() y = Resize(x, , s)",
    ),
    "max_pool": (
        "{t}[1,64,{n},{n}] x",
        "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
    ),
}


def cases():
    for element, n in [
        ("float", 67),
        ("float", 229),
        ("uint8", 251),
        ("double", 101),
        ("float16", 181),
    ]:
        for name, (inputs, body) in KERNELS.items():
            sizes = {"t": element, "n": n, "m": 2 * n + 2, "wide": 9 * n, "tall": 7 * n}
            model = model_from(f"({inputs}) => (y) {{{{ {body} }}}}".format(**sizes), opset=21)
            yield f"{name} {element} {n}", model, inputs_for(model)


if __name__ == "__main__":
    race(cases(), ["native", "onnxruntime", "openvino"], seconds=0.1)
