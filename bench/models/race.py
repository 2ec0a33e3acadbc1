"""race.py COMMAND FOLDER THREADS [PATTERN]: whole models, against ONNX Runtime and OpenVINO.

FOLDER holds what export.py wrote. Each ratio is the time of the faster peer over ours, and is the
median of rounds in which the three take turns. To the first result, our time is that of a whole
process, and a peer's is from opening the file, with its library loaded already. Memory is our peak
over the file, the packed weights and the arena, plus 10% and 8 MB.
"""

import fnmatch
import logging
import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime as ort
import openvino as ov
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

COMMAND = sys.argv[1]
FOLDER = Path(sys.argv[2])
THREADS = int(sys.argv[3])
PATTERN = sys.argv[4] if len(sys.argv) > 4 else "*"
ROUNDS = 3
SECONDS = 0.25
TOLERANCES = {"f32": 2e-3, "Winograd": 2e-3, "int8": 0.5}  # rounding to 8 bits is chaotic
CORE = ov.Core()
rng = np.random.default_rng(1)


@dataclass
class Case:
    name: str
    kind: str
    path: Path
    feeds: dict[str, Any]


def exported_cases() -> Iterator[Case]:
    for path in sorted(FOLDER.glob("*.onnx")):
        shape = ort.InferenceSession(str(path)).get_inputs()[0].shape
        feeds = {"x": rng.normal(0, 1, shape).astype(np.float32)}
        yield Case(path.stem, "f32", path, feeds)
        if path.stem in ("detector", "u-net"):
            yield Case(path.stem, "Winograd", path, feeds)
        if path.stem not in ("vit-b-16", "whisper-tiny"):
            quantised = path.with_suffix(".int8")
            if not quantised.exists():
                quantization.quantize_static(
                    path,
                    quantised,
                    SimpleNamespace(get_next=partial(next, iter([feeds]), None)),
                    per_channel=True,
                    activation_type=quantization.QuantType.QUInt8,
                )
            yield Case(path.stem, "int8", quantised, feeds)


def published_cases() -> Iterator[Case]:
    for kind, name in [("f32", "model"), ("int8", "model_quantized")]:
        path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))
        for length in (16, 128):
            ids = rng.integers(1000, 20000, (1, length))
            feeds = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": 0 * ids,
            }
            yield Case(f"minilm-{length}", kind, path, feeds)
    voice = hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    feeds = {
        "input": rng.integers(1, 60, (1, 60)),
        "input_lengths": np.array([60]),
        "scales": np.array([0, 1, 0], np.float32),
    }
    yield Case("piper", "f32", Path(voice), feeds)


def open_onnxruntime(case: Case) -> Callable[[], Any]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    session = ort.InferenceSession(str(case.path), options)
    return lambda: session.run(None, case.feeds)[0]


def open_openvino(case: Case) -> Callable[[], Any]:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": THREADS,
        "PERFORMANCE_HINT": "LATENCY",
    }
    model = CORE.read_model(case.path if case.path.suffix == ".onnx" else case.path.read_bytes())
    request = CORE.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(case.feeds, share_inputs=True, share_outputs=True)[0]


def seconds_of(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def first_result_ratio(case: Case, run: list[str]) -> float:
    def once() -> float:
        ours = seconds_of(lambda: subprocess.run(run, check=True))
        of_onnxruntime = seconds_of(lambda: open_onnxruntime(case)())
        return min(of_onnxruntime, seconds_of(lambda: open_openvino(case)())) / ours

    return statistics.median(once() for _ in range(ROUNDS))


def share_of_memory_bound(case: Case, arguments: list[str], run: list[str]) -> float:
    report = subprocess.check_output([COMMAND, "inspect", *arguments], text=True)
    held = sum(map(int, re.findall(r"\d+", report.splitlines()[-1])))
    peak = subprocess.run(["time", "-f", "%M", *run], check=True, capture_output=True).stderr
    return int(peak) * 1024 / (1.1 * (case.path.stat().st_size + held) + 8e6)


def milliseconds(peer: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS:
        times.append(seconds_of(peer))
    time.sleep(0.1 * (THREADS > 1))  # until its threads stop spinning
    return statistics.median(times) * 1e3


def race(case: Case) -> float:
    arguments = [
        str(case.path),
        f"--threads={THREADS}",
        *["--winograd"] * (case.kind == "Winograd"),
    ]
    for i, (name, value) in enumerate(case.feeds.items()):
        np.save(FOLDER / f"input{i}.npy", value)
        arguments.append(f"--input={name}={FOLDER}/input{i}.npy")
    run = [COMMAND, "run", *arguments, f"--output-dir={FOLDER}"]
    first_result = first_result_ratio(case, run)
    memory = share_of_memory_bound(case, arguments, run)
    peers = [open_onnxruntime(case), open_openvino(case)]
    expected = peers[0]()
    errors = [
        np.linalg.norm(y - expected) / np.linalg.norm(expected)
        for y in (np.load(FOLDER / "0.npy"), peers[1]())
    ]
    if not errors[0] <= max(TOLERANCES[case.kind], 2 * errors[1]):
        sys.exit(f"{case.name}: our result is off by {errors[0]}")
    rounds = []
    for _ in range(ROUNDS):
        report = subprocess.check_output([COMMAND, "bench", *arguments, f"--seconds={SECONDS}"])
        rounds.append([float(report.split()[-2]), *map(milliseconds, peers)])
    ratio = statistics.median(min(times[1:]) / times[0] for times in rounds)
    medians = " | ".join(f"{statistics.median(times):.2f}" for times in zip(*rounds, strict=True))
    differences = " | ".join(f"{error:.0e}" for error in errors)
    cells = f"{medians} | {ratio:.2f} | {first_result:.2f} | {memory:.2f} | {differences}"
    print(f"| {case.name} | {case.kind} | {cells} |", flush=True)
    return ratio


def main() -> None:
    logging.disable(logging.WARNING)
    ort.disable_telemetry_events()
    print("The last two columns are differences from ONNX Runtime's result.")
    print("| Model | Kind | Ours, ms | ONNX Runtime | OpenVINO | Ratio ", end="")
    print("| First result | Memory | Ours | OpenVINO's |")
    print("|---" * 10 + "|")
    ratios = defaultdict(list)
    for case in [*exported_cases(), *published_cases()]:
        if fnmatch.fnmatch(f"{case.name}/{case.kind}", PATTERN):
            ratios[case.kind].append(race(case))
    for kind, found in ratios.items():
        print(
            f"{kind}: geometric mean {statistics.geometric_mean(found):.2f}, least {min(found):.2f}"
        )


if __name__ == "__main__":
    main()
