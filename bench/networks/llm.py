"""Checks the language model against transformers, and races it against llama.cpp."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

GGUF_TYPES = {"f32": "f32", "bf16": "bf16", "8bit": "q8_0", "4bit": "q4_0"}
PROMPTS = [
    "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\n",
    "def fibonacci(n):\n    ",
    "In 1492, l'été à Zürich ",
]
AWKWARD_TEXT = "It's  THEY'RE   12 ½ x²\r\n\n\t 'tis \u00a0naïve 日本語 🙂 <|im_end|> <|im_ ?!  \n "


class Sides:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.peer_environment = os.environ | {"LD_PRELOAD": options.ggml_cpu}

    def ours(self, kind: str, threads: int, *job: str) -> Any:
        packed = self.options.folder / f"{kind}.packed"
        return json.loads(subprocess.check_output([self.options.probe, packed, str(threads), *job]))

    def gguf(self, kind: str) -> Path:
        """Every matrix has the one type, so that both sides have the same bits a weight."""
        source, path = (self.options.folder / f"{GGUF_TYPES[k]}.gguf" for k in ("f32", kind))
        if not path.exists():
            command = ["llama-quantize", "--pure", source, f"{path}.new", GGUF_TYPES[kind]]
            subprocess.run(command, check=True, capture_output=True)
            os.replace(f"{path}.new", path)
        return Path(path)

    def theirs(self, program: str, kind: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [program, "-m", str(self.gguf(kind)), *arguments]
        return subprocess.run(
            command, check=True, capture_output=True, text=True, env=self.peer_environment
        )


def agrees_with_transformers(sides: Sides, text: str) -> bool:
    # tokenizer.json as it is: AutoTokenizer gives GPT-2's, which lacks the rule for digits.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(sides.options.model)
    model = AutoModelForCausalLM.from_pretrained(sides.options.model, dtype=torch.float32)
    checks = {
        f"tokens of {sample[:20]!r}": sides.ours("f32", 1, "tokens", sample)
        == tokenizer.encode(sample)
        for sample in [*PROMPTS, AWKWARD_TEXT, text]
    }
    model.generation_config.eos_token_id = None
    for prompt in PROMPTS:
        start = torch.tensor([tokenizer.encode(prompt)])
        theirs = model.generate(start, attention_mask=torch.ones_like(start), max_new_tokens=64)
        same = sides.ours("f32", 2, "greedy", prompt) == theirs[0, start.shape[1] :].tolist()
        checks[f"64 greedy tokens after {prompt[:20]!r}"] = same
    tokens = torch.tensor([tokenizer.encode(text)[:2048]])
    with torch.inference_mode():
        expected = model(tokens, labels=tokens).loss.exp().item()
    found = {kind: sides.ours(kind, 2, "perplexity", text) for kind in GGUF_TYPES}
    print(f"perplexity: transformers {expected:.3f};", *(f"{k} {v:.3f};" for k, v in found.items()))
    checks["perplexity in f32"] = abs(found["f32"] / expected - 1) < 1e-4
    for name, holds in checks.items():
        print("same:     " if holds else "DIFFERENT:", name)
    return all(checks.values())


def peer_is_sound(sides: Sides) -> bool:
    """Its own score of a short text moves little with the type, and is that of a working model."""
    scores = {}
    for kind in GGUF_TYPES:
        arguments = ["-f", str(sides.options.text), "-c", "256", "-b", "256", "--chunks", "1"]
        report = sides.theirs("llama-perplexity", kind, *arguments)
        scores[kind] = float(re.findall(r"PPL = ([\d.]+)", report.stdout + report.stderr)[-1])
    print("llama.cpp's perplexity on tokens 128 to 256:", scores)
    return scores["f32"] < 100 and max(scores.values()) < 2 * scores["f32"]


def peer_speeds(sides: Sides, kind: str, threads: int, set_up: list[str]) -> tuple[float, float]:
    arguments = ["-t", str(threads), "-r", "1", "-o", "json", *set_up]
    prefill, decode = json.loads(sides.theirs("llama-bench", kind, *arguments).stdout)
    return prefill["avg_ts"], decode["avg_ts"]


def race(sides: Sides, kind: str, threads: int) -> None:
    """In each round the peer counts at its best, over its set-ups, for each of the two jobs."""
    rounds = []
    for _ in range(sides.options.rounds):
        ours = sides.ours(kind, threads, "speed")
        tries = [peer_speeds(sides, kind, threads, s.split()) for s in sides.options.set_ups]
        prefill, decode = map(max, zip(*tries, strict=True))
        rounds.append(
            (ours["prefill"], ours["prefill"] / prefill)
            + (ours["decode"], ours["decode"] / decode, ours["share"])
        )
    row = "{:5} {:7} {:8.0f} {:6.2f}x {:8.1f} {:6.2f}x {:10.0%}"
    print(row.format(kind, threads, *map(median, zip(*rounds, strict=True))), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probe")
    parser.add_argument("folder", type=Path)
    parser.add_argument("model")
    parser.add_argument("--only", choices=["check", "race"])
    parser.add_argument("--types", nargs="+", choices=GGUF_TYPES, default=GGUF_TYPES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--set-ups", nargs="+", default=["-fa 0", "-fa 1"], help="for llama-bench")
    parser.add_argument("--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    parser.add_argument("--ggml-cpu", default="", help="a libggml-cpu.so built for this CPU")
    sides = Sides(parser.parse_args())
    if sides.options.only != "race":
        text = sides.options.text.read_text(encoding="utf-8-sig")[:50000]
        if not (agrees_with_transformers(sides, text) and peer_is_sound(sides)):
            sys.exit("a check failed")
    if sides.options.only != "check":
        print("type  threads  prefill   ratio   decode   ratio  bandwidth")
        for kind in sides.options.types:
            for threads in (1, 2):
                race(sides, kind, threads)


if __name__ == "__main__":
    main()
