"""The shared library's exports, and the C and C++ examples."""

import json
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
HEADER = ROOT / "include/lockstep/lockstep_c.h"
RELEASED = (ROOT / "tests/fixtures/c-abi-1.txt").read_text().splitlines()


def output_of(*command, stdin=None):
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


def declarations(header):
    """Each on one line, without comments. They hold every type, constant and layout."""
    source = re.sub(r"#include.*|__attribute__.*", "", header)
    code = " ".join(output_of("cc", "-E", "-P", "-", stdin=source).split()).replace("( ", "(")
    return [found.strip() for found in re.findall(r"(?:[^;{]|\{[^}]*\})+;", code)]


def test_the_header_declares_what_was_released():
    declared = declarations(HEADER.read_text())
    assert [line for line in RELEASED if line not in declared] == [], "these changed or are gone"
    assert [line for line in declared if line not in RELEASED] == [], "add these to the fixture"


@pytest.mark.parametrize(
    ("old", "new"),
    [("int64_t seed", "int32_t seed"), ("END = 2", "END = 3"), ("  float logit;\n", "")],
)
def test_a_changed_signature_constant_or_layout_is_noticed(old, new):
    assert set(RELEASED) - set(declarations(HEADER.read_text().replace(old, new)))


def test_the_library_exports_those_functions_and_nothing_else(lockstep):
    library = lockstep.path.with_name("liblockstep.so.1")
    lines = output_of("nm", "--dynamic", "--defined-only", library).splitlines()
    functions = re.findall(r"\b(lockstep_\w+)\(", "\n".join(RELEASED))
    assert {line.split()[-1] for line in lines} == {"LOCKSTEP_1"} | {
        f"{name}@@LOCKSTEP_1" for name in functions
    }
    assert "[liblockstep.so.1]" in output_of("readelf", "--dynamic", library)


def test_the_examples_build_against_an_installation_and_give_the_programs_answer(
    lockstep, small_gguf, tmp_path
):
    output_of("cmake", "--install", lockstep.path.parent, "--prefix", tmp_path / "a prefix")
    search = f"-DCMAKE_PREFIX_PATH={tmp_path / 'a prefix'}"
    output_of("cmake", "-S", ROOT / "examples/installed", "-B", tmp_path, "-G", "Ninja", search)
    output_of("cmake", "--build", tmp_path)

    flags = ["-m", small_gguf, "-n", 64, "--seed", 1, "-sys", "You are a helpful assistant."]
    answer = lockstep.json("run", *flags, "What is the capital of France?")["content"] + "\n"
    assert "Paris" in answer
    assert output_of(tmp_path / "hello", small_gguf) == answer
    assert output_of(tmp_path / "stream", json.dumps({"model": str(small_gguf)})) == answer
