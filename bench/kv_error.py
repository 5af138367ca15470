#!/usr/bin/env python3
"""Compares what a 4-bit KV cache costs in Lockstep and in llama.cpp, on real models.

The cost is the KL divergence from the same engine with an F16 cache. Both read the same GGUF file
and cut the text into the same chunks, of which they score the second halves.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, check=False, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{words[0]} failed:\n{done.stderr}")
    return done.stdout


def ours(program: str, model: str, flags: list[object]) -> tuple[float, float]:
    command = ["perplexity", *flags, "-ctk", "q4_0", "-ctv", "q4_0", "--against", model, "--json"]
    report = json.loads(output_of(program, *command))
    return report["kl_divergence"], report["kl_divergence_error"]


def theirs(program: str, flags: list[object]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        flags = [*flags, "-fa", "on", "--kl-divergence-base", Path(folder, "logits")]
        output_of(program, *flags)
        report = output_of(program, *flags, "-ctk", "q4_0", "-ctv", "q4_0", "--kl-divergence")
    found = re.search(r"Mean +KLD: +([\d.]+) ± +([\d.]+)", report)
    if found is None:
        raise SystemExit(f"llama-perplexity gave no KL divergence; it needs 100 tokens:\n{report}")
    return float(found[1]), float(found[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", help="a file of prose")
    parser.add_argument("models", nargs="+", help="GGUF files")
    parser.add_argument("--context", type=int, default=512, help="tokens in a chunk")
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--lockstep", default="build/lockstep")
    parser.add_argument("--llama-perplexity", default="llama-perplexity")
    args = parser.parse_args()

    print("| Model | Lockstep | llama.cpp |\n| --- | --- | --- |")
    for model in args.models:
        flags = ["-m", model, "-f", args.text, "-c", args.context, "--chunks", args.chunks]
        flags += ["-t", args.threads]
        both = ours(args.lockstep, model, flags), theirs(args.llama_perplexity, flags)
        cells = " | ".join(f"{mean:.4f} ± {error:.4f}" for mean, error in both)
        print(f"| {Path(model).stem} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
