#!/usr/bin/env python3
"""Times Lockstep and its peers in turns on the same files, and writes a table and a chart.

Every figure is the median over the rounds. Read bandwidth is measured in each round too. The share
of it counts every weight as read, so it says nothing about a model with experts.
"""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from engines import Engine, IkLlama, LlamaCpp, Lockstep, Results, output_of

BUILD = Path(__file__).resolve().parents[1] / "build"
US = "Lockstep"
GROUPS = ["short", "batch", "depth", "start"]
RATES = {
    "decode": "Decode",
    "prefill": "Prefill of 512",
    "rows8": "8 rows",
    "batch": "8 sequences",
    "deep_decode": "Decode at 4,096",
    "deep_prefill": "Prefill at 4,096",
}

Samples = dict[str, dict[str, dict[str, list[float]]]]  # by model, engine and test
Medians = dict[str, dict[str, Results]]


def measure(engines: dict[str, Engine], model: Path, group: str) -> dict[str, Results]:
    results = {name: engine.group(group)(model) for name, engine in engines.items()}
    if group == "short":
        megabytes = max(256, model.stat().st_size >> 20)
        probe = output_of(BUILD / "bench_bandwidth", engines[US].threads, megabytes)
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


def medians(samples: Samples) -> Medians:
    return {
        model: {
            name: {test: statistics.median(values) for test, values in tests.items()}
            for name, tests in engines.items()
        }
        for model, engines in samples.items()
    }


def ratio(engines: dict[str, Results], test: str) -> float:
    """Ours over the faster peer's."""
    return engines[US][test] / max(got.get(test, 0) for name, got in engines.items() if name != US)


def cells(engines: dict[str, Results]) -> dict[str, str]:
    ours = engines[US]
    column = {}
    for test, title in RATES.items():
        if test in ours:
            rates = " / ".join(f"{got[test]:.0f}" for got in engines.values())
            column[title] = f"**{ratio(engines, test):.2f}×** ({rates})"
    if "bandwidth" in ours:
        share = ours["decode"] * ours["weights"] / ours["bandwidth"]
        column["Decode, share of bandwidth"] = f"{share:.0%} of {ours['bandwidth'] / 1e9:.0f} GB/s"
        column["4 rows, in steps of one"] = f"{4 * ours['rows1'] / ours['rows4']:.2f}"
    if "start" in ours:
        started = [got for got in engines.values() if "start" in got]
        column["First token, ms"] = " / ".join(f"{got['start'] * 1e3:.0f}" for got in started)
        column["Peak memory, MB"] = " / ".join(f"{got['peak'] / 1e6:.0f}" for got in started)
    return column


def print_table(results: Medians) -> None:
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for model, engines in results.items():
        for title, cell in cells(engines).items():
            rows[title][model] = cell
    print(f"| {' / '.join(next(iter(results.values())))} | {' | '.join(results)} |")
    print("| --- " * (len(results) + 1) + "|")
    for title, row in rows.items():
        print(f"| {title} | {' | '.join(row.get(model, '') for model in results)} |")


def draw_chart(results: Medians, path: Path) -> None:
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
    parser.add_argument("--samples", type=Path, required=True, help="a JSON file to add to")
    parser.add_argument("--chart", type=Path, help="a picture to write; needs matplotlib")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--isa", default="auto", help="ours; build the peers to match")
    arguments = parser.parse_args()

    engines: dict[str, Engine] = {
        US: Lockstep(BUILD / "lockstep", arguments.threads, arguments.isa),
        "llama.cpp": LlamaCpp(arguments.llama, arguments.threads),
    }
    if arguments.ik:
        engines["ik_llama.cpp"] = IkLlama(arguments.ik, arguments.threads)
    results = medians(take_samples(engines, arguments))
    if not results:
        parser.error("name a model, or samples that an earlier run wrote")
    print_table(results)
    if arguments.chart:
        draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
