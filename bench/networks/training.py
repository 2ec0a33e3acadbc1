"""Races the training example against PyTorch, from the same weights and on the same batches.

usage: training.py LIBRARY FOLDER THREADS
"""

import ctypes
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

BATCH, EPOCHS, MOMENTUM = 64, 2, 0.9
SHAPES = [(16, 1, 3, 3), (32, 16, 3, 3), (128, 7 * 7 * 32), (10, 128)]
TURN = 67  # steps, before the other side has the cores
FIRST_STEPS, LOSS_TOLERANCE = 20, 1e-4
LEAST_ACCURACY, TARGET = 89, 1.5

Step = tuple[Any, float]  # the images of a batch, and the learning rate
Learn = Callable[[Any, float], float]


class Dataset(ctypes.Structure):
    _fields_ = [
        ("count", ctypes.c_size_t),
        ("images", ctypes.POINTER(ctypes.c_uint8)),
        ("labels", ctypes.POINTER(ctypes.c_uint8)),
    ]


class Ours:
    def __init__(self, path: str, folder: str, threads: int) -> None:
        size, real, pointer = ctypes.c_size_t, ctypes.c_float, ctypes.c_void_p
        self.c = c = ctypes.CDLL(path)
        c.race_start.argtypes = [ctypes.c_char_p, size]
        c.race_dataset.argtypes, c.race_dataset.restype = [size], ctypes.POINTER(Dataset)
        c.race_weights.argtypes, c.race_weights.restype = [size], ctypes.POINTER(real)
        c.race_shuffle.argtypes = [pointer]
        c.race_rate.argtypes, c.race_rate.restype = [size, size], real
        c.race_learn.argtypes, c.race_learn.restype = [pointer, size, real], real
        c.race_accuracy.restype = ctypes.c_double
        c.race_start(folder.encode(), threads)

    def tensors(self, index: int) -> tuple[Any, Any]:
        """A data set, scaled beforehand."""
        data = self.c.race_dataset(index).contents
        images = torch.tensor(np.ctypeslib.as_array(data.images, (data.count, 1, 28, 28)))
        labels = torch.tensor(np.ctypeslib.as_array(data.labels, (data.count,)))
        return (images.float() - 73) / 128, labels.long()

    def weights(self) -> list[Any]:
        return [
            torch.tensor(np.ctypeslib.as_array(self.c.race_weights(i), shape))
            for i, shape in enumerate(SHAPES)
        ]

    def schedule(self, count: int) -> list[Step]:
        batches = []
        for _ in range(EPOCHS):
            order = np.empty(count, np.int32)
            self.c.race_shuffle(order.ctypes.data)
            batches += torch.from_numpy(order).split(BATCH)
        return [(picks, self.c.race_rate(i, len(batches))) for i, picks in enumerate(batches)]

    def learn(self, picks: Any, rate: float) -> float:
        return float(self.c.race_learn(picks.data_ptr(), len(picks), rate))


class PyTorch:
    def __init__(self, weights: list[Any], data: tuple[Any, Any], setup: str) -> None:
        self.images, self.labels = data
        self.channels_last = setup == "channels last"
        w = [tensor.clone() for tensor in weights]
        if self.channels_last:
            w[:2] = [tensor.to(memory_format=torch.channels_last) for tensor in w[:2]]
        else:  # our images flatten with channels last
            w[2] = w[2].view(-1, 49, 32).transpose(1, 2).flatten(1)
        self.w = [tensor.requires_grad_() for tensor in w]
        self.b = [torch.zeros(len(tensor), requires_grad=True) for tensor in w]
        self.optimiser = torch.optim.SGD(self.w + self.b, momentum=MOMENTUM, fused=True)

    def logits(self, x: Any) -> Any:
        for w, b in zip(self.w[:2], self.b[:2], strict=True):
            x = functional.max_pool2d(functional.conv2d(x, w, b, padding=1), 2).relu()
        x = (x.permute(0, 2, 3, 1) if self.channels_last else x).flatten(1)
        x = functional.linear(x, self.w[2], self.b[2]).relu()
        return functional.linear(x, self.w[3], self.b[3])

    def learn(self, picks: Any, rate: float) -> float:
        logits = self.logits(self.images.index_select(0, picks))
        loss = functional.cross_entropy(logits, self.labels.index_select(0, picks))
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        return float(loss.item())

    def accuracy(self, images: Any, labels: Any) -> float:
        with torch.no_grad():
            classes = torch.cat([self.logits(x).argmax(1) for x in images.split(250)])
        return 100 * float((classes == labels).double().mean())


def timed(learn: Learn, steps: list[Step]) -> tuple[float, list[float]]:
    time.sleep(0.03)  # for the other side's threads to stop spinning
    start = time.perf_counter()
    losses = [learn(picks, rate) for picks, rate in steps]
    return time.perf_counter() - start, losses


def best_setup(weights: list[Any], data: tuple[Any, Any], steps: list[Step]) -> str:
    setups = ["channels first", "channels last"]
    trials = {setup: PyTorch(weights, data, setup) for setup in setups}
    times = dict.fromkeys(setups, float("inf"))
    for _ in range(4):  # the first round warms up
        for setup, trial in trials.items():
            times[setup] = min(times[setup], timed(trial.learn, steps)[0] / len(steps))
    for setup in setups:
        print(f"  PyTorch, {setup}: {times[setup] * 1e3:.2f} ms a step")
    return min(setups, key=times.__getitem__)


def keep_freed_memory() -> None:
    """Otherwise glibc hands PyTorch's tensors back to the system, and each step faults them in."""
    trim_threshold, mmap_threshold = -1, -3
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 32 << 20)


def main(library: str, folder: str, threads: int) -> None:
    print(f"threads: {threads}; PyTorch {torch.__version__}")
    keep_freed_memory()
    torch.set_num_threads(threads)
    ours = Ours(library, folder, threads)
    weights, data = ours.weights(), ours.tensors(0)
    steps = ours.schedule(len(data[0]))
    setup = best_setup(weights, data, steps[:FIRST_STEPS])
    peer = PyTorch(weights, data, setup)

    seconds, losses = np.zeros(2), np.zeros((2, len(steps)))
    for first in range(0, len(steps), TURN):
        turn = slice(first, first + TURN)
        for side, learn in enumerate([ours.learn, peer.learn]):
            elapsed, losses[side, turn] = timed(learn, steps[turn])
            seconds[side] += elapsed / EPOCHS

    accuracies = [ours.c.race_accuracy(), peer.accuracy(*ours.tensors(1))]
    gap = np.abs(losses[0] - losses[1])[:FIRST_STEPS].max()
    for side, name in enumerate(["dnn", f"PyTorch, {setup}"]):
        print(f"  {name}: {seconds[side]:.2f} s an epoch, test accuracy {accuracies[side]:.2f}%")
    print(f"  the first {FIRST_STEPS} losses differ by at most {gap:.1e}")
    print(f"  {seconds[1] / seconds[0]:.2f}x as fast as PyTorch; the target is {TARGET}x")
    if not gap <= LOSS_TOLERANCE:
        sys.exit(f"error: the losses differ by more than {LOSS_TOLERANCE}")
    if min(accuracies) < LEAST_ACCURACY:
        sys.exit(f"error: an accuracy is below {LEAST_ACCURACY}%")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
