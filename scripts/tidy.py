#!/usr/bin/env python3
"""Runs clang-tidy on every C++ source that build/ compiles, and on the fuzz targets.

    scripts/tidy.py [NAME...]    only the targets with such a name, such as lockstep_engine

Most of its time goes to parsing headers, so each layer and each test suite is checked as one file.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
# Older versions also search the system headers, which takes several times as long.
TIDY = ["clang-tidy-22", "--quiet"]


@dataclass
class Target:
    sources: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)

    def size(self) -> int:
        return sum(Path(source).stat().st_size for source in self.sources)


def read_targets() -> dict[str, Target]:
    targets: dict[str, Target] = defaultdict(Target)
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        file, command = entry["file"], entry["command"].replace("-isystem ", "-isystem")
        target = targets[re.findall(r"CMakeFiles/([^/]+)\.dir/", command)[0]]
        is_unity = "/Unity/" in file
        target.sources += (
            re.findall('#include "(.*)"', Path(file).read_text()) if is_unity else [file]
        )
        target.flags += [
            word for word in shlex.split(command) if re.match("-[DIm]|-isys|-std", word)
        ]
    # The fuzz targets need Clang, so build/ does not compile them.
    flags = [*targets["test_engine"].flags, '-DFIXTURES=""']
    for path in ROOT.glob("fuzz/*/*.cpp"):
        targets[f"fuzz_{path.stem}"] = Target([str(path)], flags)
    return targets


def check(name: str, target: Target) -> bool:
    joined = BUILD / "tidy" / f"{name}{Path(target.sources[0]).suffix}"
    joined.parent.mkdir(exist_ok=True)
    joined.write_text("".join(f'#include "{source}"\n' for source in target.sources))
    command = [*TIDY, str(joined), "--", *dict.fromkeys(target.flags)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        print(f"{name}:", done.stdout, done.stderr, flush=True)
    return done.returncode == 0


def main() -> None:
    targets = read_targets()
    # The largest go first, so that no core is left with one of them at the end.
    names = sys.argv[1:] or sorted(targets, key=lambda name: -targets[name].size())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, names, [targets[name] for name in names]))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
