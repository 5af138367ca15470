"""Projects the gain of published drafters from the measured cost of their rounds.

    drafter_projection.py FOLDER

It writes targets and drafters of the published shapes into FOLDER, with random weights, unless they
are there: about 6 GB. Random weights cost what real ones do, but accept nothing, so the acceptance
is taken from the sources that the report names. Build the target bench_round_cost first.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from engines import output_of
from make_drafter import write_assistant, write_dflash, write_eagle3
from make_model import SHAPES, Shape, write_model
from speculation_report import print_row

DRIVER = Path(__file__).resolve().parent.parent / "build/bench_round_cost"
LENGTHS = [1, 2, 3, 4, 5, 7]
DSPARK = "the DSpark paper, in deepseek-ai/DeepSpec, on chat with that project's own"


@dataclass(frozen=True)
class Published:
    title: str
    target: str  # in make_model.SHAPES
    write: Callable[[Path, Shape], None]
    tokens: float  # in a round, counting the target's own
    length: int  # of the drafts that gave those
    source: str
    uses_targets_head: bool = False

    def tokens_at(self, length: int) -> float:
        """If each place is right as often as the others, given that those before it are."""
        low, high = 0.0, 1.0
        for _ in range(40):
            rate = (low + high) / 2
            is_low = sum(rate**depth for depth in range(self.length + 1)) < self.tokens
            low, high = (rate, high) if is_low else (low, rate)
        return sum(low**depth for depth in range(length + 1))


DRAFTERS = {
    "eagle3": Published(
        "Qwen3-4B with EAGLE-3", "4b", write_eagle3, 2.4, 7, f"{DSPARK} head, which has five taps"
    ),
    "dflash": Published(
        "Qwen3-4B with DFlash", "4b", write_dflash, 3.1, 7, f"{DSPARK} drafter", True
    ),
    "assistant": Published(
        "Gemma 4 E2B with its assistant",
        "gemma4-e2b",
        write_assistant,
        2.28,
        2,
        "vLLM's acceptance test, on MT-Bench with E4B, the next larger model",
    ),
}


def made(path: Path, write: Callable[[Path], None]) -> Path:
    if not path.exists():
        unfinished = path.with_suffix(".part")
        write(unfinished)
        unfinished.rename(path)
    return path


def report(name: str, given: argparse.Namespace) -> None:
    drafter = DRAFTERS[name]
    shape = SHAPES[drafter.target]
    target = made(
        given.folder / f"{drafter.target}-{given.quant}.gguf",
        partial(write_model, shape=shape, quant=given.quant),
    )
    head = made(given.folder / f"{name}.gguf", lambda path: drafter.write(path, shape))
    sizes = [given.threads, given.depth, given.repeats, *LENGTHS]
    times = json.loads(output_of(given.driver, target, head, *sizes))
    step = times["step"]
    rounds = [times["rounds"][str(length)] for length in LENGTHS]
    tokens = [drafter.tokens_at(length) for length in LENGTHS]

    def print_numbers(label: str, numbers: list[float], unit: str = "") -> None:
        print_row(label, *(f"{number:.2f}{unit}" for number in numbers))

    def gains(draft: str) -> list[float]:
        pairs = zip(tokens, rounds, strict=True)
        return [count * step / (one[draft] + one["check"]) for count, one in pairs]

    print(
        f"\n{drafter.title}, {given.quant}, at depth {given.depth}. A plain step: {step:.1f} ms.\n"
    )
    print_row("Draft tokens", *LENGTHS)
    print_row(*["---"] * (1 + len(LENGTHS)))
    print_numbers("Drafting, in steps (measured)", [one["draft"] / step for one in rounds])
    print_numbers("Checking, in steps (measured)", [one["check"] / step for one in rounds])
    print_numbers("Tokens a round (assumed)", tokens)
    print_numbers("Gain (a projection)", gains("draft"), "×")
    if drafter.uses_targets_head:
        print_numbers("The same if a third of the head lost nothing", gains("common_draft"), "×")
    print(
        f"\nPublished: {drafter.tokens} tokens a round from drafts of {drafter.length}; "
        f"{drafter.source}. Other lengths assume the same acceptance at each depth."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path)
    add("--drafters", nargs="+", choices=DRAFTERS, default=list(DRAFTERS))
    add("--quant", choices=["Q4_0", "Q4_K_M", "Q8_0"], default="Q4_0", help="of the targets")
    add("--depth", type=int, default=256, help="the tokens before each round")
    add("--repeats", type=int, default=9)
    add("--threads", type=int, default=2)
    add("--driver", type=Path, default=DRIVER)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for name in given.drafters:
        report(name, given)


if __name__ == "__main__":
    main()
