"""Seeded random ONNX networks, spelt as exporters spell them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Network:
    """Grows by one layer at a time. Its images are NCHW."""

    def __init__(self, seed: int, opset: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.opset = opset
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.input_shape = [
            self.pick(1, 1, 2),
            self.pick(3, 4, 8, 20),
            *self.rng.integers(4, 14, 2).tolist(),
        ]
        self.images = ["x"]

    def pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def ints(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def random(self, *shape: int, scale: float = 1) -> str:
        return self.constant(self.rng.normal(0, scale, shape))

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, list(inputs), [name], **attributes))
        return name

    def mean(self, x: str, *axes: int) -> str:
        if self.opset < 18:
            return self.op("ReduceMean", x, axes=axes)
        return self.op("ReduceMean", x, self.ints(*axes))

    def model(self, outputs: list[str]) -> Any:
        def port(name: str, shape: list[int] | None) -> Any:
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        ports = [port(name, None) for name in outputs]
        graph = helper.make_graph(
            self.nodes, "random", [port("x", self.input_shape)], ports, self.weights
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def shape(self, x: str) -> list[int]:
        if x == "x":
            return self.input_shape
        output = onnx.shape_inference.infer_shapes(self.model([x])).graph.output[0]
        return [dim.dim_value for dim in output.type.tensor_type.shape.dim]


def conv(net: Network, x: str, outputs: int = 0) -> str:
    channels = net.shape(x)[1]
    groups = 1 if outputs else net.pick(1, 1, channels)
    kernel = net.pick(1, 3)
    stride = 1 if outputs else net.pick(1, 1, 2)
    outputs = outputs or (channels if groups > 1 else net.pick(4, 6, 16, 24))
    depth = channels // groups
    weights = net.random(outputs, depth, kernel, kernel, scale=(depth * kernel**2) ** -0.5)
    pads = [kernel // 2] * 4
    if net.pick(0, 0, 1):
        x = net.op("Pad", x, net.ints(0, 0, *pads[:2], 0, 0, *pads[2:]))
        pads = [0] * 4
    return net.op(
        "Conv", x, weights, net.random(outputs), group=groups, pads=pads, strides=[stride] * 2
    )


def deconv(net: Network, x: str) -> str:
    _, channels, height, _ = net.shape(x)
    stride = 2 if height < 12 else 1
    weights = net.random(channels, 8, 2, 2, scale=channels**-0.5)
    return net.op("ConvTranspose", x, weights, strides=[stride] * 2)


def activation(net: Network, x: str) -> str:
    kind = net.pick("Relu", "Tanh", "LeakyRelu", "silu", "gelu", "gelu_tanh", "hard_swish", "prelu")
    if kind == "silu":
        return net.op("Mul", x, net.op("Sigmoid", x))
    if kind == "hard_swish":
        gate = net.op("Clip", net.op("Add", x, net.constant(3)), net.constant(0), net.constant(6))
        return net.op("Div", net.op("Mul", x, gate), net.constant(6))
    if kind == "prelu":
        return net.op("PRelu", x, net.random(net.shape(x)[1], 1, 1))
    if kind == "gelu":
        curve = net.op("Erf", net.op("Div", x, net.constant(2**0.5)))
    elif kind == "gelu_tanh":
        cube = net.op("Mul", net.op("Pow", x, net.constant(3)), net.constant(0.044715))
        curve = net.op("Tanh", net.op("Mul", net.op("Add", x, cube), net.constant(0.7978845608)))
    else:
        return net.op(kind, x)
    # A factor other than a half is no GELU.
    half = net.op("Mul", x, net.constant(net.pick(0.5, 0.5, 0.6)))
    return net.op("Mul", half, net.op("Add", curve, net.constant(1)))


def residual(net: Network, x: str) -> str:
    return net.op(net.pick("Add", "Sub", "Max"), x, conv(net, x, net.shape(x)[1]))


def squeeze_and_excite(net: Network, x: str) -> str:
    mean = net.op("GlobalAveragePool", x) if net.pick(0, 1) else net.mean(x, 2, 3)
    return net.op("Mul", x, net.op("Sigmoid", conv(net, mean, net.shape(x)[1])))


def pool(net: Network, x: str) -> str:
    kind = net.pick("MaxPool", "AveragePool")
    return net.op(kind, x, kernel_shape=[3, 3], pads=[1] * 4, strides=[net.pick(1, 2)] * 2)


def norm(net: Network, x: str) -> str:
    channels = net.shape(x)[1]
    if net.pick(0, 1):
        variance = net.constant(net.rng.uniform(0.5, 2, channels))
        return net.op("BatchNormalization", x, *(net.random(channels) for _ in range(3)), variance)
    axis = net.pick(1, 3)
    d = net.op("Sub", x, net.mean(x, axis)) if net.pick(0, 1) else x
    squares = net.mean(net.op("Pow", d, net.constant(2)), axis)
    y = net.op("Div", d, net.op("Sqrt", net.op("Add", squares, net.constant(0.1))))
    return net.op("Add", net.op("Mul", y, net.random(channels, 1, 1)), net.random(channels, 1, 1))


def cut_and_join(net: Network, x: str) -> str:
    axis = net.pick(1, 1, 1, 2, 3)
    length = net.shape(x)[axis]
    if length < 2 or length > 30:
        return net.op("Softmax", x, axis=axis)
    cut = int(net.rng.integers(1, length))
    first = net.op("Slice", x, net.ints(0), net.ints(cut), net.ints(axis))
    second = net.op("Slice", x, net.ints(cut), net.ints(length), net.ints(axis))
    third = conv(net, second, net.shape(second)[1])
    return net.op("Concat", first, third, *net.pick([], [second], [x]), axis=axis)


def shuffle(net: Network, x: str) -> str:
    n, c, h, w = net.shape(x)
    if c % 2:
        return net.op("Transpose", x, perm=net.pick([0, 1, 3, 2], [0, 2, 1, 3]))
    y = net.op(
        "Transpose", net.op("Reshape", x, net.ints(n, 2, c // 2, h, w)), perm=[0, 2, 1, 3, 4]
    )
    return net.op("Reshape", y, net.ints(0, -1, h, w))


def resize(net: Network, x: str) -> str:
    n, c, h, w = net.shape(x)
    if net.pick(0, 0, 1):
        mode = net.pick("edge", "reflect") if min(h, w) > 2 else "constant"
        return net.op("Pad", x, net.ints(0, 0, 1, 2, 0, 0, 0, 1), mode=mode)
    if net.pick(0, 1) and 3 < min(h, w) <= max(h, w) < 12:
        scales = net.constant([1, 1, net.pick(0.75, 1.25, 2), net.pick(0.625, 1.5)])
        rounding = net.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        return net.op(
            "Resize", x, "", scales, mode=net.pick("nearest", "linear"), nearest_mode=rounding
        )
    sizes = net.ints(n, c, net.pick(h, 2 * h) if h < 12 else 8, net.pick(4, 8, 16))
    coordinates = net.pick("half_pixel", "asymmetric", "pytorch_half_pixel")
    mode = net.pick("nearest", "linear", "linear")
    return net.op(
        "Resize",
        x,
        "",
        "",
        sizes,
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode="floor",
    )


def attention(net: Network, x: str) -> str:
    n, c, h, w = net.shape(x)
    tokens = net.op("Transpose", net.op("Reshape", x, net.ints(n, c, -1)), perm=[0, 2, 1])
    qkv = net.op("MatMul", tokens, net.random(c, 48, scale=c**-0.5))
    qkv = net.op(
        "Transpose", net.op("Reshape", qkv, net.ints(n, -1, 3, 2, 8)), perm=[2, 0, 3, 1, 4]
    )
    q, k, v = (net.op("Gather", qkv, net.constant(i, np.int64)) for i in range(3))
    scores = net.op(
        "MatMul", net.op("Mul", q, net.constant(0.2)), net.op("Transpose", k, perm=[0, 1, 3, 2])
    )
    y = net.op("MatMul", net.op("Softmax", scores, axis=-1), v)
    return net.op("Reshape", net.op("Transpose", y, perm=[0, 1, 3, 2]), net.ints(n, 16, h, w))


def projected_attention(net: Network, x: str) -> str:
    """A product each for q, k and v, with half the scale on each of the first two."""
    n, c, h, w = net.shape(x)
    tokens = net.op("Transpose", net.op("Reshape", x, net.ints(n, c, -1)), perm=[0, 2, 1])

    def heads(perm: list[int]) -> str:
        y = net.op("MatMul", tokens, net.random(c, 16, scale=c**-0.5))
        y = net.op("Add", net.random(16), y) if net.pick(True, True, False) else y
        return net.op("Transpose", net.op("Reshape", y, net.ints(n, -1, 2, 8)), perm=perm)

    q = net.op("Mul", heads([0, 2, 1, 3]), net.constant(0.5))
    k = net.op("Mul", heads([0, 2, 3, 1]), net.constant(0.5))
    y = net.op("MatMul", net.op("Softmax", net.op("MatMul", q, k), axis=-1), heads([0, 2, 1, 3]))
    return net.op("Reshape", net.op("Transpose", y, perm=[0, 1, 3, 2]), net.ints(n, 16, h, w))


def conv_of_quantised_weights(net: Network, x: str) -> str:
    codes = net.constant(net.rng.integers(-128, 128, (8, net.shape(x)[1], 1, 1)), np.int8)
    scales = net.constant(net.rng.uniform(1e-3, 4e-3, 8))
    return net.op("Conv", x, net.op("DequantizeLinear", codes, scales, axis=0), net.random(8))


def recurrent(net: Network, x: str) -> str:
    n, c, h, w = net.shape(x)
    kind, gates = net.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, count = net.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    steps = net.op("Transpose", net.op("Reshape", x, net.ints(n * c, h, w)), perm=[1, 0, 2])
    weights = [net.random(count, gates * 5, *rest, scale=0.3) for rest in ([w], [5])]
    lengths = net.constant(net.rng.integers(1, h + 1, n * c), np.int32)
    options = {"linear_before_reset": net.pick(0, 1)} if kind == "GRU" else {}
    y = net.op(
        kind,
        steps,
        *weights,
        net.random(count, gates * 10),
        lengths,
        hidden_size=5,
        direction=direction,
        **options,
    )
    return net.op(
        "Reshape", net.op("Transpose", y, perm=[2, 0, 1, 3]), net.ints(n, c, h, 5 * count)
    )


Layer = Callable[[Network, str], str]
QUANTISABLE: list[Layer] = [
    conv,
    conv,
    conv,
    activation,
    residual,
    squeeze_and_excite,
    pool,
    cut_and_join,
    shuffle,
]
ALL: list[Layer] = [*QUANTISABLE, activation, deconv, norm, norm, resize, attention, recurrent]
ALL += [projected_attention, conv_of_quantised_weights]


def draw(seed: int, layers: list[Layer]) -> tuple[Any, Any]:
    """A model with up to three outputs, and an input for it."""
    net = Network(seed, (13, 17, 18, 21)[seed % 4])
    for _ in range(net.rng.integers(3, 12)):
        net.images.append(net.pick(*layers)(net, net.pick(net.images[-1], *net.images[-2:])))
    outputs = list(dict.fromkeys([*net.images[-2:], net.pick(*net.images[1:])]))
    return net.model(outputs), net.rng.normal(0, 1, net.input_shape).astype(np.float32)
