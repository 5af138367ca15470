#!/usr/bin/env python3
"""Runs every fuzz target of a build, from seeds made of the project's fixtures.

    scripts/fuzz.py build-fuzz --seconds 600 [TARGET...]

Each target keeps what it learns in BUILD/corpus/TARGET, and an input that fails in BUILD/findings.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests/fixtures"
Seeds = Iterable[str | bytes]


def files(*patterns: str) -> Seeds:
    return (path.read_bytes() for pattern in patterns for path in sorted(FIXTURES.glob(pattern)))


def lines(pattern: str) -> Seeds:
    return (line for content in files(pattern) for line in content.splitlines())


def written(name: str) -> Seeds:
    """Small inputs that were written for a target, and are not fixtures of any test."""
    seeds = json.loads((ROOT / "fuzz/seeds.json").read_text())[name]
    return (seed if isinstance(seed, str) else json.dumps(seed) for seed in seeds)


def route_bodies() -> Seeds:
    # The first byte of an input chooses the route.
    return (f"{route:c}{body!s}" for route in range(17) for body in written("routes"))


def adapters() -> Seeds:
    yield from files("lora/*.gguf")
    for config in sorted(FIXTURES.glob("lora/*/adapter_config.json")):
        yield (
            config.read_bytes() + b"\0" + (config.parent / "adapter_model.safetensors").read_bytes()
        )


def drafters() -> Seeds:
    yield from files("drafters/*/*.gguf")
    for weights in sorted(FIXTURES.glob("drafters/*/model.safetensors")):
        yield (weights.parent / "config.json").read_bytes() + b"\0" + weights.read_bytes()


SEEDS: dict[str, Callable[[], Seeds]] = {
    "adapter": adapters,
    "batch_file": lambda: [*files("batch/*"), *lines("batch/*")],
    "bias_script": lambda: written("bias_script"),
    "drafter": drafters,
    "gbnf": lambda: written("gbnf"),
    "gguf": lambda: files("formats/*.gguf"),
    "jinja": lambda: (json.loads(line)[0] for line in lines("jinja/cases.jsonl")),
    "lark": lambda: written("lark"),
    "media_file": lambda: files("media/*", "codecs/*"),
    "quantise": lambda: [bytes(range(256)) * 8],
    "regex": lambda: written("regex"),
    "reply": lambda: written("reply"),
    "request_params": lambda: written("routes"),
    "routes": route_bodies,
    "safetensors": lambda: files("formats/*.safetensors"),
    "saved_result": lambda: [*lines("results/chats-*"), *files("results/*.json")],
    "schema": lambda: written("schema"),
    "state_file": lambda: files("engine/*.lockstep-state"),
    "tokenizer": lambda: files("tokenizers/*/tokenizer.json", "tokenizers/*.gguf"),
    "torch_checkpoint": lambda: files("drafters/*/pytorch_model.bin", "formats/*.bin"),
}


def fuzz(build: Path, name: str, seconds: int, seed: int) -> bool:
    corpus, findings = build / "corpus" / name, build / "findings"
    for folder in corpus, findings:
        folder.mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(SEEDS[name]()):
        data = content.encode() if isinstance(content, str) else content
        (corpus / f"seed-{number}").write_bytes(data)
    limits = [f"-max_total_time={seconds}", "-timeout=120", "-rss_limit_mb=4096"]
    done = subprocess.run(
        [build / f"fuzz_{name}", corpus, f"-seed={seed}", f"-artifact_prefix={findings}/", *limits],
        capture_output=True,
        text=True,
        errors="replace",
    )
    summary = re.search(r"Done \d+ runs.*", done.stderr)
    passed = done.returncode == 0 and summary is not None
    print(f"{name}: {summary[0] if passed and summary else done.stderr[-6000:]}", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs the fuzz targets of a build.")
    parser.add_argument("build", type=Path)
    parser.add_argument("targets", nargs="*", help="all of them, unless some are named")
    parser.add_argument("--seconds", type=int, default=3, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_intermixed_args()
    targets = options.targets or sorted(path.stem for path in ROOT.glob("fuzz/*/*.cpp"))
    passed = [fuzz(options.build, name, options.seconds, options.seed) for name in targets]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
