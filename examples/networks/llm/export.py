"""Flattens a Llama-style model with SmolLM2's kind of tokenizer, for pack.c.

export.py OUTPUT NAME_OR_FOLDER
"""

import json
import struct
import sys
import unicodedata
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from safetensors import deserialize

from flat import Array, write_flat

SIZES = (
    "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads "
    "vocab_size max_position_embeddings eos_token_id"
)
# Matrices that read one input are stacked, to make one product.
LAYER = {
    "attention_norm": ["input_layernorm"],
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "out": ["self_attn.o_proj"],
    "mlp_norm": ["post_attention_layernorm"],
    "gate": ["mlp.gate_proj"],
    "up": ["mlp.up_proj"],
    "down": ["mlp.down_proj"],
}


def weights(folder: Path, layers: int) -> Iterator[Array]:
    tensors = dict(deserialize((folder / "model.safetensors").read_bytes()))

    def stack(name: str, parts: list[str]) -> Array:
        found = [tensors[f"model.{part}.weight"] for part in parts]
        if any(tensor["dtype"] != "BF16" for tensor in found):
            sys.exit(f"{name} is not stored as bf16")
        halves = np.concatenate(
            [np.frombuffer(t["data"], "<u2").reshape(t["shape"]) for t in found]
        )
        return name, halves.shape, (halves.astype("<u4") << 16).tobytes()

    yield stack("embedding", ["embed_tokens"])
    for i in range(layers):
        for name, parts in LAYER.items():
            yield stack(f"{i}.{name}", [f"layers.{i}.{part}" for part in parts])
    yield stack("norm", ["norm"])


def class_of(character: str) -> str:
    is_space = character.isspace() and not "\x1c" <= character <= "\x1f"
    return " " if is_space else unicodedata.category(character)[0]


def tokenizer(spec: dict[str, Any]) -> Iterator[Array]:
    # The vocabulary spells each unprintable byte as a character from 256 on.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(b): b for b in printable} | {chr(256 + i): b for i, b in enumerate(others)}
    ids = spec["model"]["vocab"]
    texts = [bytes(byte_of[c] for c in token) for token in sorted(ids, key=ids.get)]
    pairs = [pair.split(" ") if isinstance(pair, str) else pair for pair in spec["model"]["merges"]]
    merges = sorted((ids[a], ids[b], rank, ids[a + b]) for rank, (a, b) in enumerate(pairs))
    tables = {
        "token_starts": list(accumulate(map(len, texts), initial=0)),
        "byte_tokens": [ids.get(c, -1) for c in sorted(byte_of, key=byte_of.__getitem__)],
        "special_tokens": [token["id"] for token in spec["added_tokens"]],
        "merges": merges,
    }
    for name, table in tables.items():
        yield name, (), np.array(table, "<i4").tobytes()
    yield "token_texts", (), b"".join(texts)
    yield "classes", (), "".join(class_of(chr(code)) for code in range(0x110000)).encode()


def main(output: str, source: str) -> None:
    wanted = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(
        source if Path(source).is_dir() else snapshot_download(source, allow_patterns=wanted)
    )
    config = json.loads((folder / "config.json").read_bytes())
    if (
        config["model_type"] != "llama"
        or not config["tie_word_embeddings"]
        or config.get("rope_scaling")
    ):
        sys.exit(f"{source} is not a Llama with tied embeddings and plain rotary embedding")
    sizes = [config[key] for key in SIZES.split()]
    header = struct.pack("<8I2f", *sizes, config["rms_norm_eps"], config["rope_theta"])
    vocabulary = tokenizer(json.loads((folder / "tokenizer.json").read_bytes()))
    write_flat(Path(output), [("config", (), header), *vocabulary, *weights(folder, sizes[0])])


if __name__ == "__main__":
    main(*sys.argv[1:])
