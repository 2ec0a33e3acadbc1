"""Writes the model files that flat.h reads."""

import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

Array = tuple[str, Sequence[int], bytes]
"""A name, up to four sizes, and little-endian data."""


def write_flat(path: Path, arrays: Iterable[Array]) -> None:
    """Replaces the file only once all of it is written."""
    partial = path.with_name(path.name + ".new")
    with partial.open("wb") as file:
        for name, dims, data in [*arrays, ("end", (), b"")]:
            axes = [*dims, 0, 0, 0, 0][:4]
            file.write(struct.pack("<8s95sx4IQ", b"dnnflat", name.encode(), *axes, len(data)))
            file.write(data + bytes(-len(data) % 64))
    partial.replace(path)
