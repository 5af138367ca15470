#!/usr/bin/env python3
"""Runs clang-tidy on every C++ source that build/ compiles, and on the fuzz targets.

Most of its time goes to parsing headers, so the layers are checked as one file and the tests as
another. Programs and instruction sets cannot share a file, and are checked one by one.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
# Older versions also search the system headers, which takes several times as long.
TIDY = ["clang-tidy-22", "--quiet"]

Command = dict[str, str]


def group_of(command: Command) -> str | None:
    if "-DLOCKSTEP_ISA=" in command["command"] or command["file"].endswith(".c"):
        return None
    folder = Path(command["file"]).relative_to(ROOT).as_posix().removeprefix("build/")
    return next((name for name in ("src", "tests") if folder.startswith(f"{name}/")), None)


def preprocessor_flags(commands: list[Command]) -> list[str]:
    joined = " ".join(command["command"] for command in commands).replace("-isystem ", "-isystem")
    flags = (word for word in shlex.split(joined) if re.match("-D|-I|-isystem", word))
    return ["-std=c++20", *dict.fromkeys(flags)]


def sources_of(command: Command) -> list[str]:
    file = command["file"]
    return re.findall('#include "(.*)"', Path(file).read_text()) if "/Unity/" in file else [file]


def as_one_file(name: str, commands: list[Command]) -> list[str]:
    path = BUILD / f"tidy_{name}.cpp"
    files = dict.fromkeys(file for command in commands for file in sources_of(command))
    # The C ABI's sources come last, since they open namespaces at the top level.
    ordered = sorted(files, key=lambda file: "/src/capi/" in file)
    path.write_text("".join(f'#include "{file}"\n' for file in ordered))
    # This check follows every path of calls, which does not end once it sees the whole library.
    skipped = ["--checks=-bugprone-exception-escape"] if name == "src" else []
    return [*skipped, str(path), "--", *preprocessor_flags(commands)]


def check(arguments: list[str]) -> bool:
    done = subprocess.run([*TIDY, *arguments], capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout, done.stderr, flush=True)
    return done.returncode == 0


def main() -> None:
    groups: dict[str | None, list[Command]] = {"src": [], "tests": [], None: []}
    for command in json.loads((BUILD / "compile_commands.json").read_text()):
        groups[group_of(command)].append(command)
    jobs = [as_one_file(name, commands) for name, commands in groups.items() if name]
    jobs += [["-p", str(BUILD), command["file"]] for command in groups[None]]
    flags = preprocessor_flags(groups["src"] + groups["tests"])
    flags.append('-DFIXTURES=""')  # fuzz/CMakeLists.txt gives the real folder
    jobs += [[str(path), "--", *flags] for path in sorted(ROOT.glob("fuzz/*/*.cpp"))]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, jobs))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
