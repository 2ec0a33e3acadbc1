"""The layers of the DS-CNN that have weights, and the file of them that pack.c reads."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flat import Array, write_flat

Shape = tuple[int, ...]
# In TFLite's order: a convolution, four pairs of depthwise and pointwise, and the classifier.
SHAPES: list[Shape] = [(64, 10, 4, 1), *4 * [(1, 3, 3, 64), (64, 1, 1, 64)], (12, 64)]


@dataclass
class Layer:
    weights: list[int]
    weight_scales: list[float]  # one for each output channel
    bias: list[int]
    scales: tuple[float, float]  # of the input and the output
    zero_points: tuple[int, int]
    clamp: tuple[int, int]


def array(name: str, code: str, values: Sequence[float]) -> Array:
    return name, [len(values)], struct.pack(f"<{len(values)}{code}", *values)


def write_model(path: Path, layers: list[Layer], beta: float, inputs: list[int]) -> None:
    arrays = [array("beta", "f", [beta]), array("inputs", "b", inputs)]
    for i, layer in enumerate(layers):
        arrays += [
            array(f"{i}.weights", "b", layer.weights),
            array(f"{i}.weight_scales", "f", layer.weight_scales),
            array(f"{i}.bias", "i", layer.bias),
            array(f"{i}.scales", "f", layer.scales),
            array(f"{i}.zero_points", "i", layer.zero_points),
            array(f"{i}.clamp", "i", layer.clamp),
        ]
    write_flat(path, arrays)
