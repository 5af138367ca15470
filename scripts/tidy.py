#!/usr/bin/env python3
"""Runs clang-tidy on every C++ source that build/ compiles, and on the fuzz targets.
The code for other systems is checked if scripts/cross.sh has set up their build folders.

    scripts/tidy.py [NAME...]    only the targets with such a name, such as lockstep_engine

Most of its time goes to parsing headers, so each layer and each test suite is checked as one file.
So is each kind of small program: the examples, the microbenchmarks and the fuzz targets.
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
JOINED = ("bench", "example")
KEPT_FLAGS = "-[DIm]|-isys|-std|--target|--sysroot"
OWN_SOURCE = re.escape(str(ROOT)) + r"/(src|tests)/.*[.]cpp$"


@dataclass
class Target:
    sources: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)

    def size(self) -> int:
        return sum(Path(source).stat().st_size for source in self.sources)


def read_build(build: Path) -> dict[str, Target]:
    targets: dict[str, Target] = defaultdict(Target)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = entry["file"]
        if file.endswith(".rc"):
            continue
        command = re.sub("(-isystem|-isysroot) ", r"\1", entry["command"])
        name = re.findall(r" -o \S*CMakeFiles/([^/]+)\.dir/", command)[0]
        kind = name.partition("_")[0]
        target = targets[kind if kind in JOINED and not file.endswith(".c") else name]
        is_unity = "/Unity/" in file
        target.sources += (
            re.findall('#include "(.*)"', Path(file).read_text()) if is_unity else [file]
        )
        target.flags += [word for word in shlex.split(command) if re.match(KEPT_FLAGS, word)]
    return targets


def read_targets() -> dict[str, Target]:
    targets = read_build(BUILD)
    checked = {source for target in targets.values() for source in target.sources}
    for system in ("windows", "macos"):
        if not (ROOT / f"build-{system}/compile_commands.json").exists():
            print(f"Skipping the code for {system}: run scripts/cross.sh {system} quick")
            continue
        for name, target in read_build(ROOT / f"build-{system}").items():
            own = [source for source in target.sources if re.match(OWN_SOURCE, source)]
            if new := [source for source in own if source not in checked]:
                targets[f"{system}_{name}"] = Target(new, target.flags)
                checked.update(new)
    static = [str(ROOT / "src/os/static/program.cpp")]
    targets["static"] = Target(static, targets["lockstep_os"].flags)
    # The fuzz targets need Clang, so build/ does not compile them.
    fuzzers = sorted(map(str, ROOT.glob("fuzz/*/*.cpp")))
    targets["fuzz"] = Target(fuzzers, [*targets["test_engine"].flags, '-DFIXTURES=""'])
    return targets


def check(name: str, target: Target) -> bool:
    joined = BUILD / "tidy" / f"{name}{Path(target.sources[0]).suffix}"
    joined.parent.mkdir(exist_ok=True)
    # Each program gets its own name for the function that it starts at.
    template = '#define main main_{0}\n#define LLVMFuzzerTestOneInput fuzz_{0}\n#include "{1}"\n'
    template += "#undef main\n#undef LLVMFuzzerTestOneInput\n"
    sources = enumerate(dict.fromkeys(target.sources))
    joined.write_text("".join(template.format(number, source) for number, source in sources))
    # The fuzz targets have settings of their own, which the joined file does not lie beside.
    settings = [f"--config-file={ROOT}/fuzz/.clang-tidy"] if name == "fuzz" else []
    command = [*TIDY, *settings, str(joined), "--", *dict.fromkeys(target.flags)]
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
