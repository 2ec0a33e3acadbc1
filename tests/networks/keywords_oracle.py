"""TFLite's reference kernels, as the judge of examples/networks/keywords.

build SEED OUT.tflite        seeded.py's network; see vary() for seeds above 1
spoil MODEL.tflite OUT       the same with another stride
compare MODEL.tflite TRACE   every byte that keywords_trace.c printed, against TFLite's
record MODEL.tflite          prints keywords_expected.txt
"""

import hashlib
import sys
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from layers import SHAPES, Layer, Shape
from seeded import seeded_inputs, seeded_layers

OP, ACTIVATION = schema.BuiltinOperator, schema.ActivationFunctionType
IMAGE = (1, 25, 5, 64)


def table(kind: str, **fields: Any) -> Any:
    made = getattr(schema, kind + "T")()
    for name, value in fields.items():
        assert hasattr(made, name), name
        setattr(made, name, value)
    return made


class Chain:
    """A model in which each operator reads the one before."""

    def __init__(self, scale: float, zero_point: int) -> None:
        self.graph = table("SubGraph", tensors=[], operators=[], inputs=[0])
        self.model = table("Model", version=3, subgraphs=[self.graph], operatorCodes=[])
        self.model.buffers = [table("Buffer")]
        self.graph.outputs = [self.tensor((1, 49, 10, 1), [scale], zero_point)]

    def tensor(self, shape: Shape, scales: list[float], zero: int, data: Any = None) -> int:
        axis = 3 if shape == SHAPES[1] else 0
        quantization = table("QuantizationParameters", scale=scales, quantizedDimension=axis)
        quantization.zeroPoint = [zero] * len(scales)
        tensor = table(
            "Tensor", shape=shape, type=schema.TensorType.INT8, quantization=quantization
        )
        tensor.name = str(len(self.graph.tensors))
        if data is not None:
            tensor.type = getattr(schema.TensorType, data.dtype.name.upper())
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(table("Buffer", data=data.view(np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add(self, code: int, constants: list[int], y: int, kind: str, **options: Any) -> None:
        operator = table("Operator", inputs=self.graph.outputs + constants, outputs=[y])
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
        operator.builtinOptions = table(kind, **options)
        operator.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(
            table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code)
        )
        self.graph.operators.append(operator)
        self.graph.outputs = [y]

    def add_layer(self, layer: Layer, shape: Shape, activation: int) -> None:
        bias_scales = [layer.scales[0] * scale for scale in layer.weight_scales]
        constants = [
            self.tensor(shape, layer.weight_scales, 0, np.array(layer.weights, np.int8)),
            self.tensor((len(layer.bias),), bias_scales, 0, np.array(layer.bias, np.int32)),
        ]
        out_shape = IMAGE if len(shape) == 4 else (1, 12)
        y = self.tensor(out_shape, [layer.scales[1]], layer.zero_points[1])
        stride = 2 if shape == SHAPES[0] else 1
        options = {"fusedActivationFunction": activation, "strideH": stride, "strideW": stride}
        if len(shape) == 2:
            self.add(OP.FULLY_CONNECTED, constants, y, "FullyConnectedOptions")
        elif shape == SHAPES[1]:
            options["depthMultiplier"] = 1
            self.add(OP.DEPTHWISE_CONV_2D, constants, y, "DepthwiseConv2DOptions", **options)
        else:
            self.add(OP.CONV_2D, constants, y, "Conv2DOptions", **options)


def vary(layers: list[Layer]) -> tuple[int, float]:
    """What other models have: one scale for the classifier, ReLU6 within the range, and a beta."""
    layers[-1].weight_scales = layers[-1].weight_scales[:1]
    for before, after in zip(layers, layers[1:], strict=False):
        before.zero_points = (before.zero_points[0], -100)
        after.zero_points = (-100, after.zero_points[1])
    return ACTIVATION.RELU6, 0.7


def build(seed: int) -> bytes:
    layers = seeded_layers(seed)
    activation, beta = vary(layers) if seed > 1 else (ACTIVATION.RELU, 1.0)
    chain = Chain(layers[0].scales[0], layers[0].zero_points[0])
    for layer, shape in zip(layers[:-1], SHAPES, strict=False):
        chain.add_layer(layer, shape, activation)
    pooled = [layers[-1].scales[0]], layers[-1].zero_points[0]
    window = {"filterHeight": 25, "filterWidth": 5, "strideH": 25, "strideW": 5}
    window["padding"] = schema.Padding.VALID
    y = chain.tensor((1, 1, 1, 64), *pooled)
    chain.add(OP.AVERAGE_POOL_2D, [], y, "Pool2DOptions", **window)
    chain.add(OP.RESHAPE, [], chain.tensor((1, 64), *pooled), "ReshapeOptions", newShape=[1, 64])
    chain.add_layer(layers[-1], SHAPES[-1], ACTIVATION.NONE)
    chain.add(OP.SOFTMAX, [], chain.tensor((1, 12), [1 / 256], -128), "SoftmaxOptions", beta=beta)
    return serialise(chain.model)


def spoil(data: bytes) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(data)
    model.subgraphs[0].operators[3].builtinOptions.strideH = 2
    return serialise(model)


def serialise(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def reference_tensors(path: str) -> list[list[Any]]:
    """For each input, the output of each layer."""
    interpreter = Interpreter(
        path,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    model = schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())
    graph = model.subgraphs[0]
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    outputs = [op.outputs[0] for op in graph.operators if codes[op.opcodeIndex] != OP.RESHAPE]
    runs = []
    for features in np.array(seeded_inputs(), np.int8).reshape(-1, 1, 49, 10, 1):
        interpreter.set_tensor(graph.inputs[0], features)
        interpreter.invoke()
        runs.append([interpreter.get_tensor(y).ravel() for y in outputs])
    return runs


def compare(path: str, trace: str) -> None:
    """Also shows how much of its range each layer uses: equal constants would prove little."""
    runs = reference_tensors(path)
    ours = [np.frombuffer(bytes.fromhex(line), np.int8) for line in Path(trace).read_text().split()]
    if [len(y) for y in ours] != [len(y) for run in runs for y in run]:
        sys.exit(f"error: {trace} does not hold this model's tensors")
    wrong = 0
    print("layer  bytes  differ  levels    lowest  highest  constant channels")
    for layer, tensors in enumerate(zip(*runs, strict=True)):
        want = np.concatenate(tensors)
        differ = np.count_nonzero(want != np.concatenate(ours[layer :: len(runs[0])]))
        constant = np.count_nonzero(np.ptp(want.reshape(-1, min(64, len(tensors[0]))), axis=0) == 0)
        least, most = np.mean(want == want.min()), np.mean(want == want.max())
        print(f"{layer:5} {len(want):6} {differ:7} {len(np.unique(want)):7}", end="")
        print(f" {least:9.1%} {most:8.1%} {constant:18}")
        wrong += differ
    if wrong:
        sys.exit(f"error: {wrong} bytes differ")


def record(path: str) -> None:
    runs = reference_tensors(path)
    for run in runs:
        print("scores", *run[-1])
    trace = "".join(y.tobytes().hex() + "\n" for run in runs for y in run)
    print("tensors", hashlib.sha256(trace.encode()).hexdigest())


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["build", seed, out]:
            Path(out).write_bytes(build(int(seed)))
        case ["spoil", path, out]:
            Path(out).write_bytes(spoil(Path(path).read_bytes()))
        case ["compare", path, trace]:
            compare(path, trace)
        case ["record", path]:
            record(path)
        case _:
            sys.exit(__doc__)
