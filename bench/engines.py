"""Runs each engine's own benchmark programs, and gives their results the same names.

A group of tests returns tokens per second by test name, except `start`, which returns seconds.
"""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Results = dict[str, float]

DEPTH = 4096
STEPS = 16
REPEATS = 3  # of the tests that take well under a second
# Each of the eight sequences has a history of its own, of this many tokens.
HISTORY = 8


def output_of(*command: object, with_log: bool = False) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr if with_log else done.stdout


def whole_run(*command: object) -> Results:
    """The time from start to exit, and the peak resident bytes."""
    start = time.perf_counter()
    nothing = subprocess.DEVNULL
    process = subprocess.Popen(
        [str(word) for word in command], stdin=nothing, stdout=nothing, stderr=nothing
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed")
    return {"start": time.perf_counter() - start, "peak": usage.ru_maxrss * 1024}


def last_table_row(*command: object) -> dict[str, float]:
    """The last row of the table of numbers that a program prints or logs, by heading."""
    text = output_of(*command, with_log=True)
    rows = [re.split(r"\s*\|\s*", line)[1:-1] for line in text.splitlines() if line[:1] == "|"]
    return dict(zip(rows[0], map(float, rows[-1]), strict=True))


@dataclass
class Engine:
    path: Path
    threads: int

    def group(self, name: str) -> Callable[[Path], Results]:
        groups = {
            "short": self.short,
            "batch": self.batch,
            "long": self.long,
            "depth": self.depth,
            "start": self.start,
        }
        return groups[name]

    def prefill(self, model: Path, tokens: int) -> float:
        raise NotImplementedError

    def steps(self, model: Path) -> Results:
        raise NotImplementedError

    def short(self, model: Path) -> Results:
        return self.steps(model) | {"prefill": self.prefill(model, 512)}

    def batch(self, model: Path) -> Results:
        raise NotImplementedError

    def long(self, model: Path) -> Results:
        return {"long_prefill": self.prefill(model, DEPTH)}

    def depth(self, model: Path) -> Results:
        raise NotImplementedError

    def start(self, model: Path) -> Results:
        return {}


@dataclass
class Lockstep(Engine):
    isa: str = "auto"

    def command(self, name: str, model: Path) -> list[object]:
        return [self.path, name, "-m", model, "-t", self.threads, "--isa", self.isa]

    def bench(self, model: Path, *options: object) -> Results:
        report = json.loads(output_of(*self.command("bench", model), "--json", *options))
        rates = {row["test"]: row["tokens_per_second"] for row in report["results"]}
        # Padding does not count as bytes read, and neither does an embedding table of its own.
        return rates | {"weights": min(report["model_bytes"], model.stat().st_size)}

    def prefill(self, model: Path, tokens: int) -> float:
        return self.bench(model, "--pp", tokens, "-r", 1)[f"pp{tokens}"]

    def steps(self, model: Path) -> Results:
        rates = self.bench(model, "--tg", STEPS, "--rows", "1,4,8", "-r", REPEATS)
        rates["decode"] = rates.pop(f"tg{STEPS}")
        return rates

    def batch(self, model: Path) -> Results:
        rates = self.bench(model, "--tg", STEPS, "--parallel", 8, "--depth", HISTORY, "-r", 1)
        return {"batch": rates[f"tg{STEPS}"]}

    def depth(self, model: Path) -> Results:
        rates = self.bench(model, "--pp", 512, "--tg", STEPS, "--depth", DEPTH, "-r", 1)
        return {"deep_decode": rates[f"tg{STEPS}"], "deep_prefill": rates["pp512"]}

    def start(self, model: Path) -> Results:
        return whole_run(*self.command("run", model), "--raw", "-c", DEPTH, "-n", 1, "hello")


class LlamaCpp(Engine):
    """`path` is the folder of its programs."""

    def command(self, name: str, model: Path) -> list[object]:
        return [self.path / f"llama-{name}", "-m", model, "-t", self.threads]

    def bench(self, model: Path, *options: object) -> dict[int, float]:
        """By the length of the prompt, which is 0 for decoding."""
        rows = json.loads(output_of(*self.command("bench", model), "-o", "json", *options))
        return {row["n_prompt"]: row["avg_ts"] for row in rows}

    def prefill(self, model: Path, tokens: int) -> float:
        # Its warm-up would read the whole prompt a second time. Loading has touched the weights.
        return self.bench(model, "-p", tokens, "-n", 0, "-r", 1, "--no-warmup")[tokens]

    def steps(self, model: Path) -> Results:
        rates = self.bench(model, "-p", "4,8", "-n", STEPS, "-r", REPEATS)
        return {"decode": rates[0], "rows4": rates[4], "rows8": rates[8]}

    def batch(self, model: Path) -> Results:
        sizes = ["-c", 512, "-npp", HISTORY, "-ntg", STEPS, "-npl", 8]
        row = last_table_row(*self.command("batched-bench", model), *sizes)
        return {"batch": row["S_TG t/s"]}

    def depth(self, model: Path) -> Results:
        rates = self.bench(model, "-p", 512, "-n", STEPS, "-d", DEPTH, "-r", 1)
        return {"deep_decode": rates[0], "deep_prefill": rates[512]}

    def start(self, model: Path) -> Results:
        options = ["-c", DEPTH, "-n", 1, "-p", "hello", "--no-warmup", "-no-cnv", "--fit", "off"]
        return whole_run(*self.command("completion", model), *options)


class IkLlama(LlamaCpp):
    def command(self, name: str, model: Path) -> list[object]:
        # Repacking at load and flash attention are its fastest settings.
        fastest = ["-rtr", 1, "-fa", 1] if name == "bench" else ["-rtr", "-fa", "on"]
        return [*super().command(name, model), *fastest]

    def prefill(self, model: Path, tokens: int) -> float:
        return self.bench(model, "-p", tokens, "-n", 0, "-r", 1)[tokens]

    def depth(self, model: Path) -> Results:
        sizes = ["-c", DEPTH + 512, "-ub", 512, "-n", STEPS, "--sweep-stride", DEPTH // 512]
        row = last_table_row(*self.command("sweep-bench", model), *sizes)
        return {"deep_decode": row["S_TG t/s"], "deep_prefill": row["S_PP t/s"]}

    def start(self, model: Path) -> Results:
        return {}
