"""Fits the history drafter's network, and writes src/drafting/history/weights.h.

    fit_drafter.py requests MODEL_FOLDER PROMPTS.jsonl --temperature 0 \\
        | build/bench_traces record MODEL_FOLDER > traces
    build/bench_traces replay MODEL_FOLDER alone < traces > alone.features
    build/bench_traces replay MODEL_FOLDER shared < traces > shared.features
    fit_drafter.py fit alone.features shared.features

Only the first step runs the model. It takes the prompts that bench/speculation.py leaves out.
Record at temperature 0.8 as well. Also replay, as `shared`, a file in which some traces come twice,
or the network never learns what a long match with an earlier request is worth.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "bench"))

from speculation_tasks import Task, edit_task, spec_bench  # noqa: E402

HIDDEN_UNITS = 24
HELD_OUT_EVERY = 7  # traces; no multiple of the number of categories
EDITED_FILES = {
    "cmake/options.cmake": "cmake",
    "scripts/lint.sh": "bash",
    "scripts/fixtures/greedy.py": "python",
    "src/base/utf8.cpp": "cpp",
    "CMakePresets.json": "json",
    "LICENSE": "text",
}


def tuning_tasks(prompts: Path, count: int) -> list[Task]:
    tasks = spec_bench(prompts, count, 192, tuning=True)
    for name, language in EDITED_FILES.items():
        text = "".join((ROOT / name).read_text().splitlines(keepends=True)[:24])
        tasks.append(edit_task(text, language, "Make one of the names in it clearer."))
    return tasks


def print_requests(arguments: argparse.Namespace) -> None:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    for seed, task in enumerate(tuning_tasks(arguments.prompts, arguments.per_category)):
        messages = [{"role": "user", "content": task.prompt}]
        prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        params = {"temperature": arguments.temperature, "seed": seed, "n_predict": task.max_tokens}
        print(json.dumps({"prompt": prompt, "params": params | {"n_ctx": 8192}}))


@dataclass
class Position:
    trace: int
    right: int  # the number of candidates if none was
    context: np.ndarray
    features: np.ndarray  # [candidates, features]


def read_positions(path: Path) -> list[Position]:
    values = np.fromfile(path, np.float32)
    context_count, feature_count = values[:2].astype(int)
    positions = []
    at = 2
    while at < len(values):
        trace, candidates, right = values[at : at + 3].astype(int)
        middle = at + 3 + context_count
        end = middle + candidates * feature_count
        features = values[middle:end].reshape(candidates, feature_count)
        if candidates:
            positions.append(Position(trace, right, values[at + 3 : middle], features))
        at = end
    return positions


class Batch:
    """The candidates of several positions, end to end."""

    def __init__(self, positions: list[Position]) -> None:
        counts = np.array([len(one.features) for one in positions])
        self.starts = counts.cumsum() - counts
        self.owners: np.ndarray = np.repeat(np.arange(len(positions)), counts)
        self.context = np.stack([one.context for one in positions])
        self.features = np.concatenate([one.features for one in positions])
        self.right = np.concatenate(
            [np.arange(len(one.features)) == one.right for one in positions]
        )

    def totals(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts)


class Network:
    """As Features::best() computes it."""

    def __init__(self, sample: Position) -> None:
        draws = np.random.default_rng(0)
        inputs = len(sample.context), sample.features.shape[1]
        shapes = [(inputs[0], HIDDEN_UNITS), (inputs[1], HIDDEN_UNITS), (HIDDEN_UNITS,), (1,)]
        self.weights = [draws.uniform(-0.2, 0.2, shape).astype("f") for shape in shapes]

    def forward(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """For each candidate, the hidden units and its chance. "None of them" has a score of 0."""
        context, features, score, bias = self.weights
        hidden = batch.features @ features + (batch.context @ context)[batch.owners]
        hidden = hidden.clip(min=0)
        odds = np.exp((hidden @ score + bias).clip(max=30))
        return hidden, odds / (1 + batch.totals(odds))[batch.owners]

    def gradients(self, batch: Batch) -> list[np.ndarray]:
        """Of the mean cross entropy."""
        hidden, chances = self.forward(batch)
        by_score = (chances - batch.right) / len(batch.starts)
        by_hidden = np.outer(by_score, self.weights[2]) * (hidden > 0)
        return [
            batch.context.T @ batch.totals(by_hidden),
            batch.features.T @ by_hidden,
            by_score @ hidden,
            by_score.sum(keepdims=True),
        ]


def train(positions: list[Position], epochs: int) -> Network:
    """With AdamW, at a rate that rises and then falls."""
    order = np.random.default_rng(0).permutation(len(positions))
    parts = np.array_split(order, len(order) // 256)
    batches = [Batch([positions[i] for i in part]) for part in parts] * epochs
    network = Network(positions[0])
    moments = [np.zeros((2, *weights.shape), "f") for weights in network.weights]
    for step, batch in enumerate(batches, 1):
        rate = float(np.interp(step / len(batches), [0, 0.2, 1], [0, 0.03, 0]))
        gradients = network.gradients(batch)
        for weights, gradient, (mean, square) in zip(
            network.weights, gradients, moments, strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            weights -= rate * (mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-8) + 0.01 * weights)
    return network


def report(network: Network, name: str, positions: list[Position]) -> None:
    batch = Batch(positions)
    _, chances = network.forward(batch)
    confidence = np.maximum.reduceat(chances, batch.starts)
    hits = batch.totals(chances * batch.right) == confidence
    print(f"{name}: {len(hits)} held out, {hits.mean():.3f} right, {confidence.mean():.3f} claimed")


def c_array(values: np.ndarray) -> str:
    parts = (c_array(value) if value.ndim else f"{value:.3f}F" for value in values)
    return "{" + ", ".join(parts) + "}"


def write_header(network: Network) -> None:
    context, features, score, bias = network.weights
    (ROOT / "src/drafting/history/weights.h").write_text(f"""\
// The weights of the network in features.h, written by scripts/fit_drafter.py.
#pragma once

#include <cstddef>

namespace lockstep::drafting {{

constexpr std::size_t kHiddenUnits = {HIDDEN_UNITS};
constexpr float kContextWeights[][kHiddenUnits] = {c_array(context)};
constexpr float kTokenWeights[][kHiddenUnits] = {c_array(features)};
constexpr float kScoreWeights[kHiddenUnits] = {c_array(score)};
constexpr float kScoreBias = {bias[0]:.3f}F;

}}  // namespace lockstep::drafting
""")


def fit(arguments: argparse.Namespace) -> None:
    files = {path.name: read_positions(path) for path in arguments.features}
    training = [one for file in files.values() for one in file if one.trace % HELD_OUT_EVERY != 0]
    network = train(training, arguments.epochs)
    for name, file in files.items():
        report(network, name, [one for one in file if one.trace % HELD_OUT_EVERY == 0])
    write_header(network)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    requests = commands.add_parser("requests")
    requests.add_argument("model")
    requests.add_argument("prompts", type=Path)
    requests.add_argument("--temperature", type=float, default=0)
    requests.add_argument("--per-category", type=int, default=20)
    requests.set_defaults(run=print_requests)
    fitting = commands.add_parser("fit")
    fitting.add_argument("features", type=Path, nargs="+")
    fitting.add_argument("--epochs", type=int, default=14)
    fitting.set_defaults(run=fit)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
