"""The rules that the folders of src/ keep."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = {
    path.relative_to(ROOT / "src").as_posix(): path.read_text()
    for path in (ROOT / "src").rglob("*")
    if path.suffix in (".h", ".cpp")
}


def test_a_layer_includes_only_those_before_it():
    listed = re.search(r"set\(library_layers([^)]*)\)", (ROOT / "CMakeLists.txt").read_text())
    layers = [*listed[1].split(), "server", "batch", "capi", "cli"]

    def rank(path):
        holders = [layer for layer in layers if path.startswith(f"{layer}/")]
        return layers.index(max(holders, key=len))

    backwards = [
        (path, header)
        for path, text in SOURCES.items()
        for header in re.findall(r'#include "(?!lockstep/)(.*/.*)"', text)
        if rank(header) > rank(path)
    ]
    assert backwards == []


def test_only_os_calls_the_operating_system():
    headers = (
        r"(sys|asm|linux)/|(unistd|fcntl|dlfcn|signal|poll|termios|sched|pthread|dirent|windows)\.h"
    )
    system = re.compile(rf"#include <({headers}|csignal)|\b(gmtime_r|localtime_r|create_symlink)\(")
    assert {path.split("/")[0] for path, text in SOURCES.items() if system.search(text)} == {"os"}


def test_only_os_asks_which_system_it_is_on():
    question = re.compile(
        r"\b(_WIN32|_WIN64|__MINGW\w*|__APPLE__|__linux__|__ANDROID__|__GLIBC__)\b"
    )
    assert {path.split("/")[0] for path, text in SOURCES.items() if question.search(text)} <= {"os"}


def test_only_os_asks_the_standard_library_about_links_sizes_and_times():
    """Its answers can be wrong on Windows, in ways that Wine does not show; see os/entry.h."""
    call = re.compile(r"\b(file_size|last_write_time|is_symlink|read_symlink|weakly_canonical)\(")
    assert {path.split("/")[0] for path, text in SOURCES.items() if call.search(text)} == {"os"}


def test_no_folder_is_a_long_flat_list():
    sizes = Counter(path.rpartition("/")[0] for path in SOURCES)
    assert {folder: size for folder, size in sizes.items() if size > 40} == {}


def test_each_module_opens_with_what_it_is_for():
    """A module is a header with its source, or a source that has no header."""
    modules = [
        path for path in SOURCES if not path.endswith(".cpp") or path[:-3] + "h" not in SOURCES
    ]
    assert [path for path in modules if not re.match(r"(#pragma once\s+)?//", SOURCES[path])] == []
