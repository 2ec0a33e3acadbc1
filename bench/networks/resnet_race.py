"""Races the ResNet example's own binary against ONNX Runtime and PyTorch, and checks the logits.

resnet_race.py FOLDER PHOTO MODEL...      FOLDER is where `make example-resnet` left its files
"""

import io
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
from resnet.export import open_photo

TOLERANCE = 1e-4  # of each logit
TARGET = 1.25
ROUNDS, RUNS = 9, 7

Peer = Callable[[], Any]


def run_ours(files: Path, threads: int) -> tuple[float, bytes]:
    """The median milliseconds after a first run, and the logits."""
    with tempfile.TemporaryDirectory() as folder:
        logits = Path(folder, "logits")
        command = [str(files.with_name("classify")), f"{files}.model", f"{files}.photo"]
        text = subprocess.check_output([*command, str(threads), str(RUNS), logits], text=True)
        return float(re.findall(r"([\d.]+) ms an image", text)[0]), logits.read_bytes()


def time_peer(peer: Peer, runs: int = RUNS) -> float:
    peer()
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        peer()
        times.append(time.perf_counter() - start)
    time.sleep(0.25)  # for its threads to stop spinning
    return 1e3 * median(times)


def onnx_runtime(model: Any, image: Any, threads: int) -> Peer:
    file = io.BytesIO()
    torch.onnx.export(model, image, file, input_names=["image"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
    inputs = {"image": image.numpy()}
    return lambda: session.run(None, inputs)[0]


def pytorch_setups(model: Any, image: Any) -> dict[str, Peer]:
    setups: dict[str, Peer] = {}
    for name, layout in ("NCHW", torch.contiguous_format), ("NHWC", torch.channels_last):
        own, x = deepcopy(model).to(memory_format=layout), image.contiguous(memory_format=layout)
        setups[f"eager, {name}"] = partial(own, x)
        frozen = torch.jit.freeze(torch.jit.trace(own, x))
        setups[f"optimize_for_inference, {name}"] = partial(
            torch.jit.optimize_for_inference(frozen), x
        )
    # The fuser works during the first few runs.
    torch.jit.enable_onednn_fusion(True)
    fused = setups["oneDNN Graph, NHWC"] = partial(torch.jit.freeze(torch.jit.trace(own, x)), x)
    for _ in range(3):
        fused()
    torch.jit.enable_onednn_fusion(False)
    return setups


def check(who: str, logits: Any, expected: Any) -> float:
    error = float(np.abs(np.asarray(logits) - expected).max())
    if not error <= TOLERANCE:
        sys.exit(f"FAIL a logit from {who} is {error:.1e} from timm's")
    return error


def race(files: Path, model: Any, image: Any, threads: int) -> bytes:
    torch.set_num_threads(threads)
    expected = model(image).numpy()
    setups = pytorch_setups(model, image)
    for name, setup in setups.items():
        check(name, setup(), expected)
    best = min(setups, key=lambda name: time_peer(setups[name]))
    peers = [onnx_runtime(model, image, threads), setups[best]]
    check("ONNX Runtime", peers[0](), expected)

    rounds, results = [], set()
    for _ in range(ROUNDS):
        own, logits = run_ours(files, threads)
        rounds.append([own, *map(time_peer, peers)])
        results.add(logits)
    if len(results) > 1:
        sys.exit("FAIL the logits differ from run to run")
    error = check("dnn", np.frombuffer(logits, np.float32), expected)
    ours, ort, pytorch = (median(column) for column in zip(*rounds, strict=True))
    ratio = min(ort, pytorch) / ours
    print(
        f"{files.name:20} {threads:7} {ours:7.2f} {ort:7.2f} {pytorch:7.2f} {ratio:6.2f}"
        f" {'met' if ratio >= TARGET else 'missed':>6} {error:8.1e}  {best}",
        flush=True,
    )
    return logits


def main() -> None:
    folder, photo, *names = sys.argv[1:]
    warnings.simplefilter("ignore")  # that TorchScript is deprecated
    print(f"Median ms. PyTorch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}")
    print(
        f"{'model':20} threads     dnn     ORT PyTorch  ratio {TARGET:6}    error  PyTorch's best"
    )
    for name in names:
        source = "local-dir" if Path(name).is_dir() else "hf-hub"
        model = timm.create_model(f"{source}:{name}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        image, files = prepare(open_photo(photo))[None], Path(folder, Path(name).name)
        with torch.inference_mode():
            if race(files, model, image, 1) != race(files, model, image, 2):
                sys.exit("FAIL the logits differ between 1 and 2 threads")
    print(f"Every logit is within {TOLERANCE} of timm's, with the same bits at 1 and 2 threads.")


if __name__ == "__main__":
    main()
