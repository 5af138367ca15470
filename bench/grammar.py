"""Compares JSON Schema masks with llguidance's: what passes, and how long masks and compiling take.

Both engines get the same schemas, texts and vocabulary in one run, on one thread. The schemas are
MaskBench's: gzipped lines of `schema` and `tests`, each test with `valid` and `data`. The
vocabulary is a byte-level BPE GGUF, such as llama.cpp's ggml-vocab-llama-bpe.gguf.

Needs the llguidance, tokenizers, gguf and numpy packages.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import llguidance
import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers

# How each vocabulary splits words, by its tokenizer.ggml.pre; the digits are filled in.
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPLIT_PATTERNS = {
    "llama-bpe": WORDS % r"\p{N}{1,3}",
    "qwen2": WORDS % r"\p{N}",
    "gpt-2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
}


@dataclass
class Case:
    schema: Any
    texts: list[str]
    valid: list[bool]


@dataclass
class Answer:
    """As `lockstep grammar check` gives it."""

    error: str | None
    compile_us: float
    accepted: list[bool] = field(default_factory=list)
    mask_us: list[float] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_cases(path: Path) -> Iterator[Case]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            texts = [json.dumps(test["data"], ensure_ascii=False) for test in row["tests"]]
            yield Case(row["schema"], texts, [test["valid"] for test in row["tests"]])


def run_lockstep(program: Path, vocabulary: Path, cases: list[Case]) -> list[Answer]:
    lines = "".join(json.dumps({"schema": c.schema, "texts": c.texts}) + "\n" for c in cases)
    command = [str(program), "grammar", "check", "--jsonl", "-m", str(vocabulary)]
    done = subprocess.run(command, input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [Answer(**json.loads(line)) for line in done.stdout.splitlines()]


def read_vocabulary(path: Path) -> tuple[Tokenizer, int]:
    """The tokenizer and its end token. llguidance takes it as JSON, and so never calls Python."""
    fields = gguf.GGUFReader(path).fields

    def value(name: str) -> Any:
        return fields[f"tokenizer.ggml.{name}"].contents()

    if value("pre") not in SPLIT_PATTERNS:
        raise SystemExit(f"{path} is not of a known kind: {', '.join(SPLIT_PATTERNS)}")
    tokens = value("tokens")
    merges = [tuple(merge.split(" ")) for merge in value("merges")]
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=value("pre") == "llama-bpe"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SPLIT_PATTERNS[value("pre")]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    kinds = zip(tokens, value("token_type"), strict=True)
    tokenizer.add_special_tokens(
        [AddedToken(token) for token, kind in kinds if kind == gguf.TokenType.CONTROL]
    )
    return tokenizer, value("eos_token_id")


class Peer:
    """Does with llguidance what `lockstep grammar check` does."""

    def __init__(self, vocabulary: Path) -> None:
        self.encoder, self.end = read_vocabulary(vocabulary)
        self.tokenizer = llguidance.LLTokenizer(self.encoder.to_str(), eos_token=self.end)
        self.mask = np.zeros((self.tokenizer.vocab_size + 31) // 32, dtype=np.uint32)

    def accepts(self, matcher: llguidance.LLMatcher, text: str, mask_us: list[float]) -> bool:
        fill, address, size = (
            matcher.unsafe_compute_mask_ptr,
            self.mask.ctypes.data,
            self.mask.nbytes,
        )
        for token in [*self.encoder.encode(text).ids, self.end]:
            start = time.perf_counter_ns()
            fill(address, size)
            mask_us.append((time.perf_counter_ns() - start) / 1000)
            if not self.mask[token // 32] >> token % 32 & 1 or not matcher.consume_token(token):
                return False
        return True

    def answer(self, case: Case) -> Answer:
        grammar = json.dumps({"grammars": [{"json_schema": case.schema}]})
        start = time.perf_counter_ns()
        matcher = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)
        answer = Answer(matcher.get_error() or None, (time.perf_counter_ns() - start) / 1000)
        for text in case.texts if answer.error is None else []:
            answer.accepted.append(self.accepts(matcher.deep_copy(), text, answer.mask_us))
        return answer


def passes(case: Case, answer: Answer) -> bool:
    return answer.error is None and answer.accepted == case.valid


def summary(cases: list[Case], answers: list[Answer], timed: list[bool]) -> dict[str, float]:
    pairs = list(zip(cases, answers, strict=True))
    kept = [answer for answer, keep in zip(answers, timed, strict=True) if keep]
    mask_us = [us for answer in kept for us in answer.mask_us]
    return {
        "passing": sum(passes(case, answer) for case, answer in pairs),
        "refused": sum(answer.error is not None for answer in answers),
        "accepting_invalid": sum(
            any(ok and not valid for ok, valid in zip(answer.accepted, case.valid, strict=False))
            for case, answer in pairs
        ),
        "masks": len(mask_us),
        "mask_mean_us": round(statistics.fmean(mask_us), 1),
        "mask_p50_us": round(statistics.median(mask_us), 1),
        "mask_p99_us": round(float(np.percentile(mask_us, 99)), 1),
        "compile_p50_us": round(statistics.median(answer.compile_us for answer in kept), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemas", type=Path)
    parser.add_argument("vocabulary", type=Path)
    parser.add_argument("--lockstep", type=Path, default=Path("build/lockstep"))
    parser.add_argument("--every", type=int, default=1, help="take only every Nth schema")
    args = parser.parse_args()

    cases = list(read_cases(args.schemas))[:: args.every]
    peer = Peer(args.vocabulary)
    answers = {
        "lockstep": run_lockstep(args.lockstep, args.vocabulary, cases),
        "llguidance": [peer.answer(case) for case in cases],
    }
    report: dict[str, Any] = {
        "schemas": len(cases),
        "vocabulary_size": peer.tokenizer.vocab_size,
        "llguidance_version": llguidance.__version__,
    }
    # Only these are timed: a schema that one engine refuses would be work for the other alone.
    both = [all(a.error is None for a in row) for row in zip(*answers.values(), strict=True)]
    report |= {name: summary(cases, own, both) for name, own in answers.items()}
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
