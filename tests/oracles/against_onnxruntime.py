"""against_onnxruntime.py COMMAND NETWORKS: the dnn command, used as a user would, and ONNX Runtime.

It runs so many random networks, published models where they can be fetched, and files that are odd
or bad. The last line counts the checks.
"""

import io
import logging
import subprocess
import sys
import tempfile
import wave
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import random_networks
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnxruntime import quantization

COMMAND = sys.argv[1]
TEMPORARY = tempfile.TemporaryDirectory()
FOLDER = Path(TEMPORARY.name)
MODEL = FOLDER / "model.onnx"
counts: Counter[str] = Counter()


def check(label: str, passed: bool, detail: object = "") -> None:
    counts["passed" if passed else "failed"] += 1
    if not passed:
        print(f"FAIL {label}: {detail}")


def dnn(*arguments: object) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120
    )


def run(path: Path, feeds: dict[str, Any], *options: str) -> "subprocess.CompletedProcess[str]":
    for i, value in enumerate(feeds.values()):
        np.save(FOLDER / f"in{i}.npy", value)
    inputs = [f"--input={name}={FOLDER}/in{i}.npy" for i, name in enumerate(feeds)]
    return dnn("run", path, *inputs, "--output-dir", FOLDER / "out", *options)


def reference(path: Path, feeds: dict[str, Any]) -> Any:
    """Without rewrites, whose int8 kernels saturate on some CPUs."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(str(path), options).run(None, feeds)


def agrees(label: str, path: Path, feeds: dict[str, Any], tolerance: float, *options: str) -> None:
    """The tolerance is on the norm of the difference, over the norm of each output."""
    result = run(path, feeds, *options)
    if result.returncode:
        return check(label, False, result.stderr)
    for i, expected in enumerate(reference(path, feeds)):
        actual = np.load(FOLDER / "out" / f"{i}.npy")
        if actual.shape != expected.shape:
            return check(label, False, f"{actual.shape}, not {expected.shape}")
        error = np.linalg.norm(actual - expected) / (np.linalg.norm(expected) + 1e-3)
        if not error <= tolerance:
            return check(label, False, f"output {i} is off by {error}")
    check(label, True)


def refuses(label: str, result: "subprocess.CompletedProcess[str]", cause: str) -> None:
    check(label, result.returncode == 1 and cause in result.stderr, result.stderr)


def random_float_networks(count: int) -> None:
    for seed in range(count):
        model, x = random_networks.draw(seed, random_networks.ALL)
        onnx.save(model, MODEL)
        agrees(f"network {seed}", MODEL, {"x": x}, 2e-5, f"--threads={1 + seed % 3}")
        agrees(f"network {seed}, unfused", MODEL, {"x": x}, 2e-5, "--no-fusion")
        if seed % 8 == 0:
            agrees(f"network {seed}, Winograd", MODEL, {"x": x}, 1e-4, "--winograd")
            agrees(f"network {seed}, bf16", MODEL, {"x": x}, 5e-2, "--bf16")


def random_quantised_networks(count: int) -> None:
    """A result near a tie may round either way, and later layers spread that."""
    quantised = FOLDER / "quantised.onnx"
    types = [quantization.QuantType.QInt8, quantization.QuantType.QUInt8]
    for seed in range(count):
        model, x = random_networks.draw(seed, random_networks.QUANTISABLE)
        onnx.save(model, MODEL)
        if seed % 5 == 4:
            quantization.quantize_dynamic(MODEL, quantised, weight_type=types[1])
        else:
            quantization.quantize_static(
                MODEL,
                quantised,
                SimpleNamespace(get_next=partial(next, iter([{"x": x}]), None)),
                per_channel=seed % 3 > 0,
                activation_type=types[seed % 2],
                weight_type=types[seed % 4 == 3],
            )
        agrees(f"quantised network {seed}", quantised, {"x": x}, 1e-2)
        agrees(f"quantised network {seed}, unfused", quantised, {"x": x}, 1e-2, "--no-fusion")


def grouped_weights() -> None:
    for bits, block, k, has_zero_points, scale in [
        (4, 32, 96, True, 1),
        (4, 64, 100, False, 1e6),
        (8, 128, 256, True, 1e-7),
        (4, 256, 600, True, 1),
    ]:
        net = random_networks.Network(k, 21)
        net.input_shape = [2, 3, k]
        groups = -(-k // block)
        inputs = [
            net.constant(net.rng.integers(0, 256, (20, groups, block * bits // 8)), np.uint8),
            net.random(20 * groups, scale=scale),
        ]
        if has_zero_points:
            inputs.append(
                net.constant(net.rng.integers(0, 256, 20 * -(-groups * bits // 8)), np.uint8)
            )
        y = net.op(
            "MatMulNBits",
            "x",
            *inputs,
            domain="com.microsoft",
            K=k,
            N=20,
            bits=bits,
            block_size=block,
        )
        onnx.save(net.model([net.op("Relu", y)]), MODEL)
        agrees(
            f"MatMulNBits of {k}",
            MODEL,
            {"x": net.rng.normal(0, 1, (2, 3, k)).astype(np.float32)},
            1e-3,
        )


def save_node(op: str, feeds: dict[str, Any], constants: dict[str, Any], **attributes: Any) -> None:
    node = helper.make_node(op, [*feeds, *constants], ["y"], **attributes)
    graph = helper.make_graph(
        [node],
        op,
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in feeds],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items() if name],
    )
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), MODEL
    )


def equals(label: str, feeds: dict[str, Any], expected: Any) -> None:
    result = run(MODEL, feeds)
    if result.returncode:
        return check(label, False, result.stderr)
    actual = np.load(FOLDER / "out/0.npy")
    same = actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-4, atol=1e-4)
    check(label, same, actual.shape)


def einsums() -> None:
    """Against NumPy, whose rules ONNX adopts. Sizes of 1 broadcast."""
    for seed in range(150):
        rng = np.random.default_rng(seed)
        sizes = dict(zip("aBcdE", rng.integers(1, 6, 5), strict=True))
        terms, feeds = [], {}
        for i in range(1 + seed % 3):
            labels = list(rng.permutation(list(sizes))[: rng.integers(5)])
            shape = [sizes[label] if rng.random() < 0.9 else 1 for label in labels]
            if seed % 4 == 0:
                at = rng.integers(len(labels) + 1)
                labels.insert(at, "...")
                shape[at:at] = [3, 2][rng.integers(3) :]
            terms.append("".join(labels))
            feeds[f"x{i}"] = rng.normal(0, 1, shape).astype(np.float32)
        equation = ", ".join(terms)
        if seed % 5:
            kept = [label for label in sizes if label in equation and rng.random() < 0.6]
            equation += " -> " + "".join(rng.permutation(kept + ["..."] * (seed % 4 == 0)))
        save_node("Einsum", feeds, {}, equation=equation)
        equals(equation, feeds, np.einsum(equation, *feeds.values()))
    feeds = {"a": np.ones((2, 2), np.float32), "b": np.ones((3, 2), np.float32)}
    for equation, cause in [
        ("ii,jk", "repeated"),
        ("ij,jk", "two sizes"),
        ("ij", "fewer terms"),
        ("i,kj", "does not fit"),
        ("ij,kj->z", "does not fit"),
        ("ij,kj->ik?", "does not fit"),
    ]:
        save_node("Einsum", feeds, {}, equation=equation)
        refuses(equation, run(MODEL, feeds), cause)


def fourier_transforms() -> None:
    rng = np.random.default_rng(1)
    x = rng.normal(0, 1, (2, 900, 1)).astype(np.float32)
    for length, step, onesided in [(20, 5, 1), (400, 160, 1), (15, 40, 0)]:
        window = rng.random(length, np.float32)
        save_node("STFT", {"x": x}, {"step": np.array(step), "window": window}, onesided=onesided)
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::step]
        spectra = (np.fft.rfft if onesided else np.fft.fft)(frames * window)
        equals(f"STFT of {length}", {"x": x}, np.stack([spectra.real, spectra.imag], -1))
    save_node("STFT", {"x": x}, {"step": np.array(1), "": None, "length": np.array(2049)})
    refuses("a long frame", run(MODEL, {"x": x}), "DNN_ONNX_MAX_FRAME")


def fetch(repository: str, name: str) -> Path | None:
    try:
        return Path(hf_hub_download(repository, name))
    except OSError as error:
        print(f"SKIP {repository}: {error}")
        counts["skipped"] += 1
        return None


def published_models() -> None:
    rng = np.random.default_rng(1)
    exact, quantised = (
        fetch("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
        for name in ("model", "model_quantized")
    )
    for lengths in [[8], [256], [40, 9, 23]]:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        feeds = {
            "input_ids": rng.integers(1000, 20000, mask.shape) * mask,
            "attention_mask": mask,
            "token_type_ids": 0 * mask,
        }
        if exact and quantised:
            agrees(f"MiniLM on {lengths}", exact, feeds, 2e-5)
            # Roundings that fall the other way spread, even between ONNX Runtime's own settings.
            # So the measure is what quantising loses.
            truth = reference(exact, feeds)[0]
            loss = np.linalg.norm(reference(quantised, feeds)[0] - truth) / np.linalg.norm(truth)
            agrees(f"quantised MiniLM on {lengths}", quantised, feeds, 1.2 * loss)
    path = fetch("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    for length in [7, 50]:
        feeds = {
            "input": rng.integers(1, 60, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.array([0, 1, 0], np.float32),
        }
        if path:
            agrees(f"piper on {length} phonemes", path, feeds, 2e-3)


def examples() -> None:
    """They lie beside the command."""
    model = fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    vocabulary = fetch("Xenova/all-MiniLM-L6-v2", "vocab.txt")
    if model and vocabulary:
        words = vocabulary.read_text().split("\n")
        means = []
        for pieces in ["a dog runs .", "token ##izer ##s don ' t"]:
            ids = np.array([[words.index(piece) for piece in f"[CLS] {pieces} [SEP]".split()]])
            feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            mean = reference(model, feeds)[0][0].mean(0)
            means.append(mean / np.linalg.norm(mean))
        (FOLDER / "vocab.txt").write_text("\r\n".join(words), "utf-8-sig")
        for path in (vocabulary, FOLDER / "vocab.txt"):
            embed = Path(COMMAND).with_name("embed")
            lines = subprocess.check_output(
                [embed, model, path, "A dog runs.", "Tokenizers  don't"]
            )
            cosine = float(lines.splitlines()[1].split()[0])
            check("embed", abs(cosine - means[0] @ means[1]) < 2e-4, lines)
    voice = fetch("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    if voice:
        phonemes = [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]
        scales = np.array([0, 1, 0], np.float32)
        feeds = {"input": np.array([phonemes]), "input_lengths": np.array([15]), "scales": scales}
        sound = subprocess.check_output(
            [Path(COMMAND).with_name("speak"), voice, *map(str, phonemes)]
        )
        with wave.open(io.BytesIO(sound)) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32767
        check("speak", np.allclose(samples, reference(voice, feeds)[0].ravel(), atol=1e-3))


def save_identity(element_type: int) -> None:
    ports = [[helper.make_tensor_value_info(name, element_type, ["n", 3])] for name in ("a=b", "y")]
    graph = helper.make_graph([helper.make_node("Identity", ["a=b"], ["y"])], "identity", *ports)
    onnx.save(helper.make_model(graph), MODEL)


def npy_files() -> None:
    values = np.arange(6).reshape(2, 3)
    for element_type, forms in [
        (onnx.TensorProto.FLOAT, ["<f4", "<f8", ">f4", "<f2", "i4"]),
        (onnx.TensorProto.INT64, ["<i8", "<i4", ">i8", "u1"]),
    ]:
        save_identity(element_type)
        for array in [values.astype(form, order=order) for form in forms for order in "CF"]:
            result = run(MODEL, {"a=b": array})
            same = not result.returncode and np.array_equal(np.load(FOLDER / "out/0.npy"), values)
            check(f".npy of {array.dtype}", same, result.stderr)
    refuses("floats for integers", run(MODEL, {"a=b": values / 2}), "holds floats")
    refuses("strings", run(MODEL, {"a=b": values.astype(str)}), "not plain")
    refuses("another shape", run(MODEL, {"a=b": values.T}), "must be s64[?,3]")
    refuses("another name", run(MODEL, {"c": values}), "name of an input")
    refuses("no input", run(MODEL, {}), "is missing")
    whole = (FOLDER / "in0.npy").read_bytes()
    for data, cause in [
        (whole[:-1], "cut short"),
        (whole[:20], "cut short"),
        (b"", "empty"),
        (b"PK\3\4", "npz"),
    ]:
        (FOLDER / "bad.npy").write_bytes(data)
        refuses(
            "a bad .npy",
            dnn("run", MODEL, f"--input=a=b={FOLDER}/bad.npy", "--output-dir", FOLDER / "out"),
            cause,
        )
    check("the last good output stays", np.array_equal(np.load(FOLDER / "out/0.npy"), values))


def external_data() -> None:
    model, x = random_networks.draw(3, [random_networks.conv])
    path = FOLDER / "inner" / "model.onnx"
    path.parent.mkdir()
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            onnx.external_data_helper.set_external_data(tensor, "weights")
    onnx.save(model, path)
    agrees("external data", path, {"x": x}, 2e-5)
    (path.parent / "weights").rename(FOLDER / "weights")
    refuses("external data that is missing", run(path, {"x": x}), "weights: No such file")
    (path.parent / "weights").symlink_to(FOLDER / "weights")
    refuses("a link out of the folder", run(path, {"x": x}), "outside the model's folder")
    path.write_bytes(path.read_bytes().replace(b"weights", b"../weig"))
    refuses("a path out of the folder", run(path, {"x": x}), "outside the model's folder")


def reports() -> None:
    model, _ = random_networks.draw(5, [random_networks.residual])
    model.graph.node[-1].name = 'a"b\x1b'
    onnx.save(model, MODEL)
    listing = dnn("inspect", MODEL, "--dot", FOLDER / "graph.dot").stdout
    check(
        "inspect",
        "input 0: x f32[" in listing and "conv+" in listing and "\x1b" not in listing,
        listing,
    )
    check("Graphviz", 'a\\"b' in (FOLDER / "graph.dot").read_text())
    timing = dnn("bench", MODEL, "--seconds=0").stdout.splitlines()[-1].split()
    check("bench", timing[0] == "median:" and float(timing[1]) > 0 and timing[2] == "ms", timing)
    model.graph.node[0].op_type = "Det"
    model.graph.node[1].op_type = "Unique"
    onnx.save(model, MODEL)
    refuses("missing operators", dnn("inspect", MODEL), "missing: Det, Unique")


def main() -> int:
    logging.disable(logging.WARNING)
    ort.disable_telemetry_events()
    random_float_networks(int(sys.argv[2]))
    random_quantised_networks(int(sys.argv[2]) // 2)
    for part in (
        grouped_weights,
        einsums,
        fourier_transforms,
        published_models,
        examples,
        npy_files,
        external_data,
        reports,
    ):
        part()
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
