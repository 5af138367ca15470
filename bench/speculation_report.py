"""Tables and a chart from the samples that speculation.py takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Sample = dict[str, Any]

OVERALL = "Spec-Bench overall"
LOOPING = "looping answers"
SPEC_BENCH = ["conversation", "translation", "summarization", "qa", "math_reasoning", "rag"]
ROWS = [OVERALL, *SPEC_BENCH, LOOPING, "file edit", "agent", "8 at once"]
LABELS = {"conversation": "conversation (MT-Bench)"}
DEPTHS = 6
PEER = "llama.cpp"


@dataclass
class Total:
    samples: list[Sample]

    def sum(self, key: str) -> float:
        return sum(sample[key] for sample in self.samples)

    @property
    def speed(self) -> float:
        return 1000 * self.sum("tokens") / self.sum("ms")

    @property
    def acceptance(self) -> float:
        return self.sum("accepted") / max(1, self.sum("drafted"))

    def acceptance_at(self, depth: int) -> float:
        """The share of the rounds with a draft that accepted a token at this depth."""
        counts = (sample["accepted_at_depth"][depth : depth + 1] for sample in self.samples)
        return sum(map(sum, counts)) / max(1, self.sum("rounds"))


def totals(run: list[Sample], row: str, peers: bool = False) -> dict[str, Total]:
    """By setting. A prompt counts as looping if any of the compared answers to it loops."""
    run = [sample for sample in run if peers or not sample["setting"].startswith(PEER)]
    looping = {one["task"] for one in run if one["loops"] and one["category"] in SPEC_BENCH}

    def belongs(sample: Sample) -> bool:
        if sample["category"] not in SPEC_BENCH:
            return row == sample["category"]
        return row == LOOPING if sample["task"] in looping else row in (OVERALL, sample["category"])

    result: dict[str, Total] = {}
    for sample in filter(belongs, run):
        if sample["tokens"] > 0:
            result.setdefault(sample["setting"], Total([])).samples.append(sample)
    return result


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |")


def settings_of(run: list[Sample]) -> list[str]:
    names = dict.fromkeys(sample["setting"] for sample in run)
    return [name for name in names if name != "off" and not name.startswith(PEER)]


def print_gains(run: list[Sample]) -> None:
    settings = settings_of(run)
    print_row("Prompts", "Count", "off, tokens/s", *settings)
    print_row(*["---"] * (3 + len(settings)))
    for row in ROWS:
        found = totals(run, row)
        if not found:
            continue
        cells = dict.fromkeys(settings, "")
        for name in cells.keys() & found.keys():
            cells[name] = f"{found[name].speed / found['off'].speed:.2f}×"
            if found[name].sum("drafted"):
                cells[name] += f" ({found[name].acceptance:.0%})"
        print_row(
            LABELS.get(row, row),
            len(found["off"].samples),
            f"{found['off'].speed:.1f}",
            *cells.values(),
        )


def print_depths(run: list[Sample]) -> None:
    found = totals(run, OVERALL)
    print("\nThe share of the rounds with a draft that accepted each depth:\n")
    print_row("Drafter", "Tokens a step", "Time spent drafting", *range(1, DEPTHS + 1))
    print_row(*["---"] * (3 + DEPTHS))
    for name, total in found.items():
        if not total.sum("drafted"):
            continue
        steps = total.sum("tokens") - total.sum("accepted")
        print_row(
            name,
            f"{total.sum('tokens') / max(1, steps):.2f}",
            f"{total.sum('draft_ms') / total.sum('ms'):.0%}",
            *(f"{total.acceptance_at(depth):.0%}" for depth in range(DEPTHS)),
        )


def print_with_prompts(run: list[Sample]) -> None:
    """Leaves out a drafter that shares its engine with an earlier one, which cached its prompts."""
    found = totals(run, OVERALL)
    print()
    whole = {name: total.sum("prompt_ms") + total.sum("ms") for name, total in found.items()}
    for name in settings_of(run):
        samples = found[name].samples if name in found else []
        cold = [sample for sample in samples if name == "verify" or sample.get("cold")]
        if len(cold) == len(found["off"].samples):
            gain = whole["off"] / whole[name]
            print(f"{name} against off, with the prompts read from cold: {gain:.2f}×")


def print_peers(run: list[Sample]) -> None:
    found = totals(run, OVERALL, peers=True)
    own = [name for name in found if name != "verify" and not name.startswith(PEER)]
    for name, peer in found.items():
        if not name.startswith(PEER):
            continue
        ratios = ", ".join(f"{ours} {found[ours].speed / peer.speed:.2f}×" for ours in own)
        print(
            f"{name}: {peer.speed:.1f} tokens/s over {len(peer.samples)} prompts, "
            f"{peer.acceptance:.0%} accepted; against it, {ratios}"
        )
        plain = found.get(f"{PEER} none", peer)
        if plain is not peer:
            answers = [sample for sample in run if sample["setting"] == name]
            changed = sum(sample.get("changed", False) for sample in answers)
            print(
                f"  {peer.speed / plain.speed:.2f}× its own plain decoding, "
                f"and {changed} of {len(answers)} answers changed"
            )


def print_tables(runs: list[list[Sample]]) -> None:
    for run in runs:
        print(f"\n{run[0]['title']}. Speed over off's (share of drafted tokens accepted):\n")
        print_gains(run)
        if totals(run, OVERALL):
            if "rounds" in run[0]:  # which older files of samples lack
                print_depths(run)
            print_with_prompts(run)
            print_peers(run)


def short(name: str) -> str:
    return name.replace("-Instruct", "").replace("SmolLM2-", "")


def draw_categories(axes: "Axes", runs: list[list[Sample]]) -> None:
    """Of auto, in the first run with each title."""
    firsts: dict[str, list[Sample]] = {}
    for run in runs:
        firsts.setdefault(short(run[0]["title"]), run)
    rows = [row for row in ROWS if row != LOOPING]
    width = 0.84 / len(firsts)
    for index, (title, run) in enumerate(firsts.items()):
        gains = {
            at - 0.42 + (index + 0.5) * width: found["auto"].speed / found["off"].speed
            for at, row in enumerate(rows)
            if "auto" in (found := totals(run, row))
        }
        bars = axes.bar(list(gains), list(gains.values()), width, label=title)
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(rows)), [row.replace("_", " ").replace(" ", "\n", 1) for row in rows])
    axes.set_ylabel("Speed of auto over off")
    axes.legend(loc="upper left", frameon=False)


def draw_drafters(axes: "Axes", run: list[Sample]) -> None:
    found = totals(run, OVERALL)
    names = [name for name in reversed(settings_of(run)) if name in found and name != "verify"]
    gains = [found[name].speed / found["off"].speed for name in names]
    labels = [
        f"{gain:.2f}×, {found[name].acceptance:.0%} accepted"
        for name, gain in zip(names, gains, strict=True)
    ]
    axes.bar_label(axes.barh(list(map(short, names)), gains), labels, padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.margins(x=0.2)
    axes.set_xlabel(f"Speed over off on {OVERALL}; {short(run[0]['title'])}")


def draw_chart(runs: list[list[Sample]], path: Path) -> None:
    """auto by category, above the drafters of the run that has the most."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 7), layout="constrained")
    grid = figure.add_gridspec(2)
    upper, lower = (figure.add_subfigure(grid[row]).subplots() for row in range(2))
    draw_categories(upper, runs)
    draw_drafters(lower, max(runs, key=lambda run: len(settings_of(run))))
    for axes in upper, lower:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
