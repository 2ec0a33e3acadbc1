"""export.py MODEL.tflite OUT: flattens an int8 DS-CNN, with seeded.py's inputs to try it on."""

import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from layers import SHAPES, Layer, Shape, write_model
from seeded import seeded_inputs

OP, ACTIVATION = schema.BuiltinOperator, schema.ActivationFunctionType
OPERATORS = [OP.CONV_2D, *4 * [OP.DEPTHWISE_CONV_2D, OP.CONV_2D]]
OPERATORS += [OP.AVERAGE_POOL_2D, OP.FULLY_CONNECTED, OP.SOFTMAX]


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def read_layer(model: Any, operator: Any, shape: Shape) -> Layer:
    tensors, options = model.subgraphs[0].tensors, operator.builtinOptions
    x, w, y = (tensors[i] for i in [*operator.inputs[:2], operator.outputs[0]])
    count = y.shape[-1]
    require(tuple(w.shape) == shape, f"weights of shape {w.shape.tolist()}, not {list(shape)}")
    require(x.type == w.type == y.type == schema.TensorType.INT8, "a layer is not int8")
    require(not w.quantization.zeroPoint.any(), "weights have a zero point")
    if len(shape) == 4:
        stride = 2 if shape == SHAPES[0] else 1
        steps = options.strideH, options.strideW, options.dilationHFactor, options.dilationWFactor
        require(steps == (stride, stride, 1, 1), "another stride or dilation")
        require(tuple(y.shape) == (1, 25, 5, 64), "another padding")
    bias = [0] * count
    if len(operator.inputs) > 2 and operator.inputs[2] >= 0:
        bias = model.buffers[tensors[operator.inputs[2]].buffer].data.view("<i4").tolist()
    scale, zero = y.quantization.scale[0], int(y.quantization.zeroPoint[0])
    six = min(127, zero + int(float(np.float32(6) / scale) + 0.5))
    clamps = {ACTIVATION.NONE: (-128, 127), ACTIVATION.RELU: (zero, 127)}
    clamps[ACTIVATION.RELU6] = (zero, six)
    require(options.fusedActivationFunction in clamps, "an activation other than ReLU or ReLU6")
    return Layer(
        model.buffers[w.buffer].data.view(np.int8).tolist(),
        np.broadcast_to(w.quantization.scale, count).tolist(),
        bias,
        (x.quantization.scale[0], scale),
        (int(x.quantization.zeroPoint[0]), zero),
        clamps[options.fusedActivationFunction],
    )


def read_tflite(data: bytes) -> tuple[list[Layer], float]:
    """The layers, and the softmax's beta."""
    require(data[4:8] == b"TFL3", "not a TFLite model")
    try:
        model = schema.ModelT.InitFromPackedBuf(data)
    except (struct.error, IndexError, TypeError, ValueError) as error:
        raise ValueError("truncated or damaged") from error
    graph = model.subgraphs[0]
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    feeds = [graph.inputs[0], *(op.outputs[0] for op in graph.operators[:-1])]
    require([op.inputs[0] for op in graph.operators] == feeds, "not one chain of operators")
    operators = [op for op in graph.operators if codes[op.opcodeIndex] != OP.RESHAPE]
    require([codes[op.opcodeIndex] for op in operators] == OPERATORS, "not a DS-CNN's operators")
    *convolutions, pool, classifier, softmax = operators
    require(tuple(graph.tensors[operators[0].inputs[0]].shape) == (1, 49, 10, 1), "not 49 x 10")
    window = pool.builtinOptions
    plain = window.filterHeight, window.filterWidth, window.fusedActivationFunction
    require(plain == (25, 5, ACTIVATION.NONE), "not a plain global pool")
    weighted = zip([*convolutions, classifier], SHAPES, strict=True)
    return [read_layer(model, op, shape) for op, shape in weighted], softmax.builtinOptions.beta


if __name__ == "__main__":
    try:
        write_model(
            Path(sys.argv[2]), *read_tflite(Path(sys.argv[1]).read_bytes()), seeded_inputs()
        )
    except (OSError, ValueError) as error:
        sys.exit(f"error: {sys.argv[1]}: {error}")
