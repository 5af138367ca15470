#!/usr/bin/env python3
"""Measures experts that are read from disk.

`limit` holds Lockstep and llama.cpp in turn to a share of the file's size, page cache included, and
prints their speeds, the disk's rate, and Lockstep's peak memory beside its plan. The limit is a new
control group inside the caller's own, so it needs Linux and the right to make one. The file's pages
are dropped from the cache before each run.

`hits` answers prompts with caches of several sizes, and prints what decoding found in them. Its
figures do not depend on the machine's load, but for the bytes that were read ahead in vain.
"""

import argparse
import contextlib
import json
import mmap
import os
import random
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MIB = 1 << 20
PROMPTS = [
    "Explain to a child why the sky is blue, and why sunsets are red.",
    "Write a Python function that merges two sorted lists, with a docstring and tests.",
    "Écris une courte lettre pour inviter un ami à passer une semaine à la montagne.",
    "A train leaves at 9:40 and goes 210 km at 84 km/h. When does it arrive? Reason step by step.",
]


@contextlib.contextmanager
def memory_group(limit: int) -> Iterator[Path]:
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {names: path.lstrip("/") for _, names, path in lines}
    is_version_1 = "memory" in own
    parent = Path("/sys/fs/cgroup", *(["memory", own["memory"]] if is_version_1 else [own[""]]))
    group = parent / f"lockstep-bench-{os.getpid()}"
    group.mkdir()
    try:
        (group / ("memory.limit_in_bytes" if is_version_1 else "memory.max")).write_text(str(limit))
        yield group
    finally:
        group.rmdir()


def drop_from_cache(model: Path) -> None:
    with model.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_rate(model: Path, seconds: float = 1, readers: int = 4) -> float:
    """In bytes a second, for uncached reads of 1 MiB at random places."""
    file = os.open(model, os.O_RDONLY | os.O_DIRECT)
    places, end = model.stat().st_size // MIB, time.monotonic() + seconds

    def read(seed: int) -> int:
        buffer, rng, done = mmap.mmap(-1, MIB), random.Random(seed), 0
        while time.monotonic() < end:
            done += os.preadv(file, [buffer], rng.randrange(places) * MIB)
        return done

    with ThreadPoolExecutor(readers) as pool:
        total = sum(pool.map(read, range(readers)))
    os.close(file)
    return total / seconds


def run_limited(command: list, model: Path, limit: int, seconds: float) -> tuple[str, int, int]:
    """Its output, until it ends or its time is up, and the bytes that it held at most and read."""
    drop_from_cache(model)
    with memory_group(limit) as group, tempfile.TemporaryFile("w+") as output:
        enter = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
        process = subprocess.Popen(
            [*map(str, enter + command)], stdout=output, stderr=subprocess.DEVNULL
        )
        timer = threading.Timer(seconds, process.kill)
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        timer.cancel()
        if status != 0:
            print(f"  {Path(command[0]).name} failed, or ran out of time or memory", flush=True)
        output.seek(0)
        return output.read(), usage.ru_maxrss * 1024, usage.ru_inblock * 512


def compare_under_limit(arguments: argparse.Namespace) -> None:
    model, prompt, steps = arguments.model, arguments.prompt, arguments.steps
    limit = int(model.stat().st_size * arguments.share)
    drop_from_cache(model)
    print(f"{model.name}: a limit of {limit // MIB} MiB; the disk reads", end=" ")
    print(f"{disk_rate(model) / 1e6:.0f} MB/s", flush=True)

    def run(*command: object) -> tuple[str, int, int]:
        return run_limited(list(command), model, limit, arguments.seconds)

    common = ["-m", model, "-t", arguments.threads, "-b", arguments.batch]
    tests = ["-p", prompt, "-n", steps, "-r", arguments.repeats]
    info = run(arguments.lockstep, "info", *common, "-c", max(prompt, steps), "--json")[0]
    plan = json.loads(info)
    output, peak, read = run(arguments.lockstep, "bench", *common, *tests, "--json")
    ours = {row["test"]: row["tokens_per_second"] for row in json.loads(output)["results"]}
    planned = plan["memory"]["total_bytes"]
    print(
        f"  Lockstep holds {plan['expert_cache_bytes'] / max(plan['expert_bytes'], 1):.0%} of the "
        f"experts; its peak is {peak // MIB} MiB, {peak / planned:.1%} of the plan; it read "
        f"{read / 1e9:.1f} GB with the load"
    )

    theirs: dict[str, float] = {}
    if arguments.llama_bench:
        # Repacked weights are not mapped, so they would exceed the limit.
        best = ["-lm", "mmap", "--repack", 0, "-fa", "on", "-ub", arguments.batch, "--poll", 0]
        best += ["--no-warmup"]
        tests = ["-p", prompt, "-n", arguments.llama_steps, "-r", arguments.repeats, "-o", "jsonl"]
        more = shlex.split(arguments.llama_flags)
        # With more threads than cores it waits for several pages at once. Its best run counts.
        peer_common = ["-m", model, "-b", arguments.batch, "-t", arguments.llama_threads]
        output, _, read = run(arguments.llama_bench, *peer_common, *tests, *best, *more)
        for row in map(json.loads, output.splitlines()):
            test = f"pp{prompt}" if row["n_prompt"] else f"tg{steps}"
            print(f"  llama.cpp on {row['n_threads']} threads, {test[:2]}: {row['avg_ts']:.2f}")
            theirs[test] = max(theirs.get(test, 0), row["avg_ts"])
        print(f"  llama.cpp read {read / 1e9:.1f} GB")
    for test, speed in ours.items():
        peer = theirs.get(test)
        versus = f", llama.cpp {peer:.2f}: {speed / peer:.2f}x" if peer else ""
        print(f"  {test}: {speed:.2f} tokens/s{versus}", flush=True)


def count_hits(arguments: argparse.Namespace) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
    import lockstep

    command = [arguments.lockstep, "info", "-m", arguments.model, "--expert-cache", "0", "--json"]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    counters = ("expert_hits", "expert_misses", "expert_read_bytes", "steps")
    print("| Experts in memory | Hit rate | MiB read for a token |\n| --- | --- | --- |")
    for share in arguments.shares:
        options = {"threads": arguments.threads, "context_length": 1024}
        totals = dict.fromkeys(counters, 0)
        cache = int(plan["expert_bytes"] * share)
        with lockstep.Engine(arguments.model, expert_cache_bytes=cache, **options) as engine:
            for prompt in PROMPTS:
                # The second request finds the prompt's state, so it only decodes.
                messages = [{"role": "user", "content": prompt}]
                engine.chat(messages, n_predict=1).result()
                before = engine.status()
                engine.chat(messages, n_predict=arguments.steps, seed=1, draft="off").result()
                for name in counters:
                    totals[name] += engine.status()[name] - before[name]
        hits, misses, read, steps = totals.values()
        print(f"| {share:.1%} | {hits / (hits + misses):.1%} | {read / steps / MIB:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    limit, hits = commands.add_parser("limit"), commands.add_parser("hits")
    for command, run in ((limit, compare_under_limit), (hits, count_hits)):
        command.set_defaults(run=run)
        command.add_argument("model", type=Path)
        command.add_argument("--lockstep", default="build/lockstep")
        command.add_argument("--threads", type=int, default=2)
        command.add_argument("--steps", type=int, default=64, help="tokens to decode")
    limit.add_argument("--llama-bench", help="llama.cpp's program, to compare with")
    limit.add_argument("--llama-flags", default="", help="further ones, such as --numa distribute")
    limit.add_argument("--llama-threads", default="2,8,16", help="the counts to try")
    limit.add_argument("--llama-steps", type=int, default=4, help="few, as each takes seconds")
    limit.add_argument("--share", type=float, default=0.5, help="of the file's size")
    limit.add_argument("--prompt", type=int, default=512, help="its tokens")
    limit.add_argument("--batch", type=int, default=512)
    limit.add_argument("--repeats", type=int, default=1)
    limit.add_argument("--seconds", type=float, default=180, help="the most for each run")
    hits.add_argument("--shares", type=float, nargs="+", default=[0.125, 0.25, 0.5, 0.75])
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
