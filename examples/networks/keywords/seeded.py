"""seeded.py OUT: writes a DS-CNN with random weights, which recognises nothing. Needs no package.

Biases and scales do what folded batch norms would: they keep each channel near a set mean and
spread, so that activations fill their range and seldom leave it.
"""

import math
import random
import sys
from pathlib import Path

from layers import SHAPES, Layer, Shape, write_model

INPUT_ZERO_POINT = 17
SPREAD = 60  # of a channel's sums, in steps of its output
# Before each layer, in steps above the zero point: the inputs' mean and their spread about it.
LEVELS = [(0, 45), *8 * [(26, 36)], (26, 12)]


def seeded_layer(rng: random.Random, index: int, shape: Shape, x_scale: float) -> Layer:
    def between(low: float, high: float) -> float:
        return low + (high - low) * rng.random()  # the one method whose sequence is promised

    depthwise, last = shape[0] == 1, index == len(SHAPES) - 1
    count = shape[-1] if depthwise else shape[0]
    weights = [round(between(-127, 127)) for _ in range(math.prod(shape))]
    taps = len(weights) // count
    y_scale = between(0.02, 0.04)
    mean, spread = LEVELS[index]
    weight_scales, bias = [], []
    for c in range(count):
        own = weights[c::count] if depthwise else weights[c * taps : (c + 1) * taps]
        sums = spread * math.sqrt(sum(w * w for w in own))
        weight_scales.append(SPREAD / sums * y_scale / x_scale)
        bias.append(round(between(-0.2, 0.3) * sums - mean * sum(own)))
    zero_points = (INPUT_ZERO_POINT if index == 0 else -128, 5 if last else -128)
    return Layer(weights, weight_scales, bias, (x_scale, y_scale), zero_points, (-128, 127))


def seeded_layers(seed: int = 1) -> list[Layer]:
    rng = random.Random(seed)
    layers: list[Layer] = []
    for index, shape in enumerate(SHAPES):
        layers.append(seeded_layer(rng, index, shape, layers[-1].scales[1] if layers else 0.5))
    return layers


def seeded_inputs(count: int = 8) -> list[int]:
    """Each is 49 frames of 10 features: a sawtooth with a slope of its own, under noise."""
    rng = random.Random(0)
    values = []
    for _ in range(count):
        by_frame, by_feature = rng.random(), rng.random()
        for at in range(49 * 10):
            tooth = (at // 10 * by_frame + at % 10 * by_feature) % 1
            values.append(INPUT_ZERO_POINT + round(140 * (tooth - 0.5) + 70 * (rng.random() - 0.5)))
    return values


if __name__ == "__main__":
    write_model(Path(sys.argv[1]), seeded_layers(), 1.0, seeded_inputs())
