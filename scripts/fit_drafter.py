"""Fits the network that weighs history's clues, and writes src/drafting/history/weights.h.

    fit_drafter.py requests MODEL_FOLDER PROMPTS.jsonl --temperature 0 \\
        | build/bench_traces record MODEL_FOLDER > traces
    build/bench_traces replay MODEL_FOLDER alone < traces > alone.evidence
    build/bench_traces replay MODEL_FOLDER shared < traces > shared.evidence
    fit_drafter.py fit alone.evidence shared.evidence

Only the first step runs the model. It takes the prompts that bench/speculation.py leaves out.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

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
    circumstances: np.ndarray
    clues: np.ndarray  # [candidates, clues]


def read_positions(path: Path) -> list[Position]:
    values = np.fromfile(path, np.float32)
    circumstance_count, clue_count = values[:2].astype(int)
    positions = []
    at = 2
    while at < len(values):
        trace, candidates, right = values[at : at + 3].astype(int)
        middle = at + 3 + circumstance_count
        end = middle + candidates * clue_count
        clues = values[middle:end].reshape(candidates, clue_count)
        positions.append(Position(trace, right, values[at + 3 : middle], clues))
        at = end
    return positions


class Batch:
    """Positions padded to one number of candidates. The last column stands for none of them."""

    def __init__(self, positions: list[Position]) -> None:
        def pad(rows: list[torch.Tensor]) -> torch.Tensor:
            return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)

        self.circumstances = torch.tensor(np.stack([one.circumstances for one in positions]))
        self.clues = pad([torch.tensor(one.clues) for one in positions])
        self.present = pad([torch.ones(len(one.clues), dtype=torch.bool) for one in positions])
        none = self.clues.shape[1]
        self.right = torch.tensor([p.right if p.right < len(p.clues) else none for p in positions])


class Network(torch.nn.Module):
    def __init__(self, sample: Position) -> None:
        super().__init__()
        self.circumstances = torch.nn.Linear(len(sample.circumstances), HIDDEN_UNITS, bias=False)
        self.clues = torch.nn.Linear(sample.clues.shape[1], HIDDEN_UNITS, bias=False)
        self.score = torch.nn.Linear(HIDDEN_UNITS, 1)

    def forward(self, batch: Batch) -> torch.Tensor:
        hidden = self.clues(batch.clues) + self.circumstances(batch.circumstances)[:, None]
        scores = self.score(hidden.relu())[..., 0].masked_fill(~batch.present, -torch.inf)
        return torch.nn.functional.pad(scores, (0, 1))


def train(positions: list[Position], epochs: int) -> Network:
    torch.manual_seed(0)
    order = torch.randperm(len(positions)).split(256)
    batches = [Batch([positions[i] for i in indexes]) for indexes in order]
    network = Network(positions[0])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.03, epochs * len(batches))
    for batch in batches * epochs:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(batch), batch.right).backward()
        optimiser.step()
        schedule.step()
    return network


@torch.no_grad()
def report(network: Network, name: str, positions: list[Position]) -> None:
    batch = Batch(positions)
    confidence, guess = network(batch).softmax(-1)[:, :-1].max(-1)
    hits = (guess == batch.right).float().mean()
    print(f"{name}: {len(positions)} held out, {hits:.3f} right, {confidence.mean():.3f} claimed")


def c_array(values: torch.Tensor) -> str:
    parts = (c_array(value) if value.dim() else f"{value:.3f}F" for value in values)
    return "{" + ", ".join(parts) + "}"


@torch.no_grad()
def write_header(network: Network) -> None:
    (ROOT / "src/drafting/history/weights.h").write_text(f"""\
// Written by scripts/fit_drafter.py.
#pragma once

#include <cstddef>

namespace lockstep::drafting {{

constexpr std::size_t kHiddenUnits = {HIDDEN_UNITS};
constexpr float kCircumstanceWeights[][kHiddenUnits] = {c_array(network.circumstances.weight.T)};
constexpr float kClueWeights[][kHiddenUnits] = {c_array(network.clues.weight.T)};
constexpr float kScoreWeights[kHiddenUnits] = {c_array(network.score.weight[0])};
constexpr float kScoreBias = {network.score.bias[0]:.3f}F;

}}  // namespace lockstep::drafting
""")


def fit(arguments: argparse.Namespace) -> None:
    files = {path.name: read_positions(path) for path in arguments.evidence}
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
    fitting.add_argument("evidence", type=Path, nargs="+")
    fitting.add_argument("--epochs", type=int, default=12)
    fitting.set_defaults(run=fit)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
