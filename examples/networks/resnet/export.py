"""Flattens one of timm's plain ResNets, or a photograph for it, for classify.c.

python -m resnet.export model NAME_OR_FOLDER SYNSETS_FOLDER OUTPUT
python -m resnet.export photo NAME_OR_FOLDER PHOTO OUTPUT
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.numpy import load_file

from flat import Array, write_flat

NAME_BYTES = 128


def fetch(model: str, file: str) -> Path:
    if Path(model).is_dir() or model.startswith(("/", ".", "~")):
        return Path(model, file).expanduser()
    return Path(hf_hub_download(model, file))


def read_config(model: str) -> Any:
    config = json.loads(fetch(model, "config.json").read_text())
    # Their relatives have the same names for weights, but other stems, strides or shortcuts.
    if not re.fullmatch(r"(wide_)?resnet\d+(_2)?", config.get("architecture", "")):
        raise ValueError("it is not one of timm's plain ResNets")
    return config


def floats(name: str, values: Any) -> Array:
    return name, values.shape, values.astype("<f4").tobytes()


def weights(tensors: dict[str, Any]) -> Iterator[Array]:
    for key, values in tensors.items():
        if key.startswith("fc."):
            yield floats(key, values)
        elif values.ndim == 4:
            conv = key.removesuffix(".weight")
            norm = conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
            name = conv.replace("downsample.0", "downsample")
            parts = ["weight", "bias", "running_mean", "running_var"]
            yield floats(name, values)
            yield floats(f"{name}.norm", np.stack([tensors[f"{norm}.{part}"] for part in parts]))


def class_names(config: Any, count: int, synsets: Path) -> Array:
    """The model's own, or else ImageNet's, or else numbers."""
    names = config.get("label_names") or [f"class {i}" for i in range(count)]
    if count == 1000 and not config.get("label_names"):
        lines = (synsets / "imagenet_synset_to_lemma.txt").read_text().splitlines()
        lemmas = dict(line.split("\t") for line in lines)
        names = [lemmas[key] for key in (synsets / "imagenet_synsets.txt").read_text().split()]
    padded = [str(name).encode()[:NAME_BYTES].ljust(NAME_BYTES, b"\0") for name in names]
    return "classes", (count, NAME_BYTES), b"".join(padded)


def open_photo(path: str) -> Any:
    """Upright, in 8-bit RGB, and on white where it is transparent, as a viewer shows it."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):  # 16-bit grey, which converting would clip
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def pixels(image: Any, settings: Any) -> Array:
    """As timm does: scales the shorter side, crops the centre, and normalises."""
    side = settings["input_size"][-1]
    scaled = int(side / settings["crop_pct"])
    size = [scaled * length // min(image.size) for length in image.size]
    left, top = (round((length - side) / 2) for length in size)
    image = image.resize(size, Image.Resampling[settings["interpolation"].upper()])
    values = np.asarray(image.crop((left, top, left + side, top + side)), np.float32) / 255
    return floats(
        "image", (values[None] - np.float32(settings["mean"])) / np.float32(settings["std"])
    )


def main() -> None:
    if len(sys.argv) != 5 or sys.argv[1] not in ("model", "photo"):
        sys.exit(__doc__)
    kind, model, source, output = sys.argv[1:]
    subject = model
    try:
        config = read_config(model)
        if kind == "model":
            tensors = load_file(fetch(model, "model.safetensors"))
            names = class_names(config, len(tensors["fc.bias"]), Path(source))
            arrays = [names, *weights(tensors)]
        else:
            subject = source
            arrays = [pixels(open_photo(source), config["pretrained_cfg"])]
    except KeyError as error:
        sys.exit(f"error: {model} has no {error}")
    except (OSError, ValueError, TypeError, SafetensorError, Image.DecompressionBombError) as error:
        sys.exit(f"error: cannot read {subject}: {error}")
    write_flat(Path(output), arrays)


if __name__ == "__main__":
    main()
