#!/usr/bin/env python3
"""Times Lockstep and its peers in turns on the same files, and writes a table and a chart.

Every figure is the median over the rounds, and a ratio is taken within each round first, since a
machine's speed drifts. Read bandwidth is measured in each round too. The share of it counts every
weight as read, so it says nothing about a model with experts.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

from engines import Engine, IkLlama, LlamaCpp, Lockstep, Results, output_of

BUILD = Path(__file__).resolve().parents[1] / "build"
US = "Lockstep"
GROUPS = ["short", "batch", "long", "depth", "start"]
RATES = {
    "decode": "Decode",
    "prefill": "Prefill of 512",
    "rows4": "4 rows",
    "rows8": "8 rows",
    "batch": "8 sequences",
    "long_prefill": "A prompt of 4,096",
    "deep_decode": "Decode at 4,096",
    "deep_prefill": "Prefill at 4,096",
}

Rounds = dict[str, dict[str, list[float]]]  # by engine and test
Samples = dict[str, Rounds]  # by model


def measure(engines: dict[str, Engine], model: Path, group: str) -> dict[str, Results]:
    results = {name: engine.group(group)(model) for name, engine in engines.items()}
    if group == "short":
        megabytes = min(max(256, model.stat().st_size >> 20), 1024)
        ours = engines[US]
        probe = output_of(ours.path.with_name("bench_bandwidth"), ours.threads, megabytes)
        results[US]["bandwidth"] = float(probe)
    return results


def take_samples(engines: dict[str, Engine], arguments: argparse.Namespace) -> Samples:
    samples: Samples = (
        json.loads(arguments.samples.read_text()) if arguments.samples.exists() else {}
    )
    for _ in range(arguments.rounds):
        for model in arguments.models:
            for group in arguments.groups:
                for name, results in measure(engines, model, group).items():
                    print(model.stem, name, results, file=sys.stderr)
                    tests = samples.setdefault(model.stem, {}).setdefault(name, {})
                    for test, value in results.items():
                        tests.setdefault(test, []).append(value)
                arguments.samples.write_text(json.dumps(samples))
    return samples


def ratio(engines: Rounds, test: str) -> float:
    """Ours over that of the peer that was faster in the same round."""
    peers = [got[test] for name, got in engines.items() if name != US and test in got]
    rounds = zip(engines[US][test], *peers, strict=True)
    return median(ours / max(others) for ours, *others in rounds)


def cells(engines: Rounds) -> dict[str, str]:
    def each(test: str, factor: float = 1) -> str:
        middles = [median(got[test]) for got in engines.values() if test in got]
        return " / ".join(f"{middle * factor:.0f}" for middle in middles)

    ours = engines[US]
    column = {
        title: f"**{ratio(engines, test):.2f}×** ({each(test)})"
        for test, title in RATES.items()
        if test in ours
    }
    if "bandwidth" in ours:
        rounds = zip(ours["decode"], ours["weights"], ours["bandwidth"], strict=True)
        share = median(rate * weights / bandwidth for rate, weights, bandwidth in rounds)
        column["Decode, share of bandwidth"] = f"{share:.0%} of {each('bandwidth', 1e-9)} GB/s"
        pairs = zip(ours["rows1"], ours["rows4"], strict=True)
        cost = median(4 * one / four for one, four in pairs)
        column["4 rows, in steps of one"] = f"{cost:.2f}"
    if "start" in ours:
        column["First token, ms"] = each("start", 1e3)
        column["Peak memory, MB"] = each("peak", 1e-6)
    return column


def print_table(results: Samples) -> None:
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for model, engines in results.items():
        for title, cell in cells(engines).items():
            rows[title][model] = cell
    print(f"| {' / '.join(next(iter(results.values())))} | {' | '.join(results)} |")
    print("| --- " * (len(results) + 1) + "|")
    for title, row in rows.items():
        print(f"| {title} | {' | '.join(row.get(model, '') for model in results)} |")


def draw_chart(results: Samples, path: Path) -> None:
    from matplotlib.figure import Figure

    tests = [test for test in RATES if all(test in got[US] for got in results.values())]
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(results)
    for index, (model, engines) in enumerate(results.items()):
        places = [at - 0.4 + (index + 0.5) * width for at in range(len(tests))]
        bars = axes.bar(places, [ratio(engines, test) for test in tests], width, label=model)
        axes.bar_label(bars, fmt="%.1f", fontsize=9)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(tests)), [RATES[test] for test in tests])
    axes.set_ylabel("Speed over the faster peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(results), frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", help="GGUF files; see make_model.py")
    parser.add_argument("--llama", type=Path, required=True, help="llama.cpp's bin folder")
    parser.add_argument("--ik", type=Path, help="ik_llama.cpp's bin folder")
    parser.add_argument("--build", type=Path, default=BUILD, help="our build folder")
    parser.add_argument("--samples", type=Path, required=True, help="a JSON file to add to")
    parser.add_argument("--chart", type=Path, help="a picture to write; needs matplotlib")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--isa", default="auto", help="ours; build the peers to match")
    arguments = parser.parse_args()

    engines: dict[str, Engine] = {
        US: Lockstep(arguments.build / "lockstep", arguments.threads, arguments.isa),
        "llama.cpp": LlamaCpp(arguments.llama, arguments.threads),
    }
    if arguments.ik:
        engines["ik_llama.cpp"] = IkLlama(arguments.ik, arguments.threads)
    results = take_samples(engines, arguments)
    if not results:
        parser.error("name a model, or samples that an earlier run wrote")
    print_table(results)
    if arguments.chart:
        draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
