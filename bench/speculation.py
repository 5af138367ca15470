"""Measures what speculation gains on a real model, and adds the samples to a file.

    speculation.py samples.jsonl --model M.gguf --prompts question.jsonl --llama-server PROGRAM
    speculation.py samples.jsonl --model M.gguf --prompts question.jsonl --drafters shared=HEAD
    speculation.py samples.jsonl --chart speculation.png

Each run has its own baseline, with speculation off, and a ratio compares answers of one run to the
same prompts. Speeds leave out reading the prompt. Build the target bench_requests first.

A drafter is NAME, or NAME=PATH with a draft model or a trained drafter. The baseline's engine has
neither. Only `shared`, which is `auto` with the default settings, keeps history between requests;
it has an engine to itself and gets each prompt once, so no drafter has seen an answer.
"""

import argparse
import itertools
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from speculation_engines import (
    PEER_SETTINGS,
    LlamaServer,
    Lockstep,
    Result,
    request_for,
    start_llama_server,
    start_lockstep,
)
from speculation_report import Sample, draw_chart, print_tables
from speculation_tasks import AGENT_STEPS, EDITS, Task, spec_bench

DRIVER = Path(__file__).resolve().parent.parent / "build/bench_requests"
AT_ONCE = 8
DEFAULT_HISTORY_MIB = 16
WORDY_CATEGORIES = ("conversation", "summarization", "math_reasoning")

DRAFTERS: dict[str, Result] = {
    name: {"draft": name} for name in ("auto", "history", "model", "self", "mtp")
}
DRAFTERS |= {"shared": {"draft": "auto"}, "prediction": {"draft": "history"}}
# A drafter that does not pay is soon left alone, so its acceptance shows only when it is forced.
DRAFTERS |= {
    f"{name}-{length}": {"draft": name, "speculative.n_min": length, "speculative.n_max": length}
    for name in ("model", "self", "mtp")
    for length in (1, 3)
}


@dataclass(frozen=True)
class Setup:
    """What an engine is started with."""

    history_mib: int = 0
    draft_model: str = ""


@dataclass(frozen=True)
class Drafter:
    name: str
    setup: Setup

    @property
    def label(self) -> str:
        model = self.setup.draft_model
        return f"{self.name} with {Path(model).stem}" if model else self.name


def drafter(text: str) -> Drafter:
    name, _, draft_model = text.partition("=")
    if name not in DRAFTERS:
        raise argparse.ArgumentTypeError(f"{name} is not one of {', '.join(DRAFTERS)}")
    return Drafter(name, Setup(DEFAULT_HISTORY_MIB if name == "shared" else 0, draft_model))


def loops(tokens: list[int]) -> bool:
    """Whether a quarter of the answer repeats earlier stretches of it, of 12 tokens or more."""
    stretches = [tuple(tokens[at : at + 12]) for at in range(len(tokens) - 11)]
    return len(stretches) - len(set(stretches)) > len(tokens) / 4


def sample_of(result: Result, task: Task, setting: str) -> Sample:
    timings = result["timings"]
    return {
        "category": task.category,
        "task": hash(task),
        "setting": setting,
        "tokens": timings["predicted_n"] - 1,  # the first comes with the prompt
        "ms": timings["predicted_ms"],
        "prompt_ms": timings["prompt_ms"],
        "drafted": timings.get("draft_n", 0),
        "accepted": timings.get("draft_n_accepted", 0),
        "rounds": timings.get("draft_rounds", 0),
        "accepted_at_depth": timings.get("draft_accepted_at_depth", []),
        "draft_ms": timings.get("draft_ms", 0),
        "loops": loops(result["tokens"]),
    }


class Run:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.spec_bench = spec_bench(
            arguments.prompts, arguments.per_category, arguments.max_tokens, tuning=arguments.tuning
        )
        self.tasks = self.spec_bench + EDITS[: arguments.own] + AGENT_STEPS[: arguments.own]
        self.drafters: list[Drafter] = list(dict.fromkeys(arguments.drafters))
        self.prompts: dict[Task, list[int]] = {}
        self.long_answers: set[Task] = set()

    def samples(self) -> Iterator[Sample]:
        if not self.arguments.only_together:
            yield from self.one_at_a_time()
            yield from self.together([t for t in self.spec_bench if t in self.long_answers])
        else:
            yield from self.together([t for t in self.spec_bench if t.category in WORDY_CATEGORIES])

    def one_at_a_time(self) -> Iterator[Sample]:
        given = self.arguments
        with ExitStack() as stack:
            setups = {Setup(), *(one.setup for one in self.drafters)}
            engines = {setup: self.start(setup, stack) for setup in setups}
            names = given.peer_settings if given.llama_server else []
            peers = {name: self.start_peer(name, stack) for name in names}
            # Every engine answers a prompt before the next, since a machine's speed drifts.
            for task in self.tasks:
                yield from self.alone(engines, task)
                if task in self.spec_bench:
                    yield from self.ask_peers(peers, task)

    def ask_peers(self, peers: dict[str, LlamaServer], task: Task) -> Iterator[Sample]:
        request = request_for(task, self.arguments.temperature)
        results = {name: peer.run(request, self.prompts[task]) for name, peer in peers.items()}
        for name, result in results.items():
            changed = result["tokens"] != results.get("none", result)["tokens"]
            yield sample_of(result, task, f"llama.cpp {name}") | {"changed": changed}

    def start(self, setup: Setup, stack: ExitStack) -> Lockstep:
        command = [
            self.arguments.driver,
            self.arguments.model,
            self.arguments.threads,
            setup.history_mib,
        ]
        command += [setup.draft_model] if setup.draft_model else []
        engine = stack.enter_context(start_lockstep(*command))
        engine.run([request_for(Task("", "Count to ten.", 16), 0) | {"draft": "off"}])
        return engine

    def alone(self, engines: dict[Setup, Lockstep], task: Task) -> Iterator[Sample]:
        request = request_for(task, self.arguments.temperature)
        verify = {} if self.arguments.no_verify else {"verify": True}
        [plain] = engines[Setup()].run([request | {"draft": "off"} | verify])
        self.prompts[task] = plain["replay"]["prompt_tokens"]
        if len(plain["tokens"]) > task.max_tokens / 2 and not loops(plain["tokens"]):
            self.long_answers.add(task)
        yield sample_of(plain, task, "off")
        if verify:
            yield sample_of(plain, task, "verify") | {"ms": plain["verify_ms"]}
        warm = {Setup()}  # the engines that have this prompt in their caches
        for one in self.drafters:
            fields = DRAFTERS[one.name]
            if one.name == "prediction":
                if not task.original:
                    continue
                fields = fields | {"prediction": task.original}
            [result] = engines[one.setup].run([request | fields])
            if result["tokens"] != plain["tokens"]:
                raise SystemExit(f"{one.label} changed the answer to: {task.prompt[:60]}")
            yield sample_of(result, task, one.label) | {"cold": one.setup not in warm}
            warm.add(one.setup)

    def together(self, tasks: list[Task]) -> Iterator[Sample]:
        """Takes long answers, so that the batch stays full, and new engines that have seen none."""
        if not (self.arguments.together or self.arguments.only_together):
            return
        with ExitStack() as stack:
            plain = self.start(Setup(), stack)
            engines = {one: self.start(one.setup, stack) for one in self.drafters}
            for start in range(0, len(tasks) - AT_ONCE + 1, AT_ONCE):
                batch = tasks[start : start + AT_ONCE]
                expected, sample = self.run_batch(plain, batch, {"draft": "off"}, "off")
                yield sample
                for one, engine in engines.items():
                    answers, sample = self.run_batch(engine, batch, DRAFTERS[one.name], one.label)
                    if answers != expected:
                        raise SystemExit(f"{one.label} changed an answer among {AT_ONCE} at once")
                    yield sample

    def run_batch(
        self, engine: Lockstep, batch: list[Task], fields: Result, setting: str
    ) -> tuple[list[list[int]], Sample]:
        """The prompts are cached first, so that the answers start together."""
        requests = [request_for(task, self.arguments.temperature) for task in batch]
        engine.run([request | {"draft": "off", "n_predict": 1} for request in requests])
        results = engine.run([request | fields for request in requests])
        parts = [sample_of(result, batch[0], setting) for result in results]
        totals = {key: sum(p[key] for p in parts) for key in ("tokens", "drafted", "accepted")}
        slowest = max(parts, key=lambda part: part["ms"])
        sample = slowest | totals | {"category": f"{AT_ONCE} at once"}
        return [result["tokens"] for result in results], sample

    def start_peer(self, name: str, stack: ExitStack) -> LlamaServer:
        given = self.arguments
        flags = [word.format(draft=given.peer_draft) for word in PEER_SETTINGS[name].split()]
        server = start_llama_server(given.llama_server, given.model, given.threads, flags)
        return stack.enter_context(server)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modelless = [name for name, flags in PEER_SETTINGS.items() if "{draft}" not in flags]
    add = parser.add_argument
    add("samples", type=Path, help="a file to add to and report on")
    add("--model", type=Path, help="a GGUF file; without it, only the report is made")
    add("--prompts", type=Path, help="Spec-Bench's questions, as JSON Lines")
    add("--drafters", nargs="*", type=drafter, default=[drafter("auto"), drafter("shared")])
    add("--tuning", action="store_true", help="take the other half of the prompts")
    add("--temperature", type=float, default=0)
    add("--per-category", type=int, default=5, help="Spec-Bench prompts")
    add("--own", type=int, default=3, help="file edits, and as many agent steps")
    add("--max-tokens", type=int, default=160, help="of a Spec-Bench answer")
    add("--together", action="store_true", help=f"also run {AT_ONCE} requests at once")
    add("--only-together", action="store_true", help="run nothing but those")
    add("--no-verify", action="store_true", help="do not time verifying each answer")
    add("--driver", type=Path, default=DRIVER)
    add("--llama-server", type=Path)
    add("--peer-settings", nargs="+", choices=PEER_SETTINGS, default=modelless)
    add(
        "--peer-draft", type=Path, help="a GGUF file, for llama.cpp's `draft` and `eagle3` settings"
    )
    add("--threads", type=int, default=2)
    add("--chart", type=Path, help="a picture to write; needs matplotlib")
    arguments = parser.parse_args()
    if arguments.model and not arguments.prompts:
        parser.error("--model needs --prompts")
    for name in arguments.peer_settings:
        if name not in modelless and not arguments.peer_draft:
            parser.error(f"the peer setting `{name}` needs --peer-draft")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if arguments.model:
        title = f"{arguments.model.stem}, temperature {arguments.temperature:g}"
        run = {"run": time.time_ns(), "title": title}
        with arguments.samples.open("a") as file:
            for sample in Run(arguments).samples():
                print(json.dumps(run | sample), file=file, flush=True)
    samples = [json.loads(line) for line in arguments.samples.read_text().splitlines()]
    runs = [list(group) for _, group in itertools.groupby(samples, lambda sample: sample["run"])]
    print_tables(runs)
    if arguments.chart:
        draw_chart(runs, arguments.chart)


if __name__ == "__main__":
    main()
