#!/usr/bin/env python3
"""Times other builds of Lockstep against the first, in turns. Each is given as a command:

bench/builds.py MODEL build/lockstep build-musl/lockstep "wine build-windows/lockstep.exe"
"""

import argparse
import json
import shlex
from statistics import median

from engines import STEPS, Results, output_of


def measure(command: str, model: str, prompt: int) -> Results:
    flags = ["--pp", prompt, "--tg", 2 * STEPS, "-r", 1, "-c", 1024, "--json"]
    report = json.loads(output_of(*shlex.split(command), "bench", "-m", model, *flags))
    return {row["test"]: row["tokens_per_second"] for row in report["results"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("commands", nargs="+")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--prompt", type=int, default=512, help="its length in tokens")
    args = parser.parse_args()

    rounds = [
        [measure(command, args.model, args.prompt) for command in args.commands]
        for _ in range(args.rounds)
    ]
    for index, command in enumerate(args.commands):
        for test in rounds[0][0]:
            rate = median(each[index][test] for each in rounds)
            ratios = [each[index][test] / each[0][test] for each in rounds]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"{command}: {test}: {rate:.1f} tokens/s, {median(ratios):.2f}x ({spread})")


if __name__ == "__main__":
    main()
