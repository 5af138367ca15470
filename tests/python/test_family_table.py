"""Holds the table of families in docs/architectures.md to the program and to the fixtures."""

import json
import re
import zipfile
from pathlib import Path

import pytest
from gguf_edit import rewrite_gguf

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"


def read_table():
    page = (ROOT / "docs/architectures.md").read_text()
    lines = page[page.index("| Family |") :].split("\n\n")[0].splitlines()
    head, _, *rows = ([cell.strip(" ") for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(head, row, strict=True)) for row in rows]


def names(cell):
    return re.findall("`(.*?)`", cell)


def type_of(case):
    """The model_type of a tiny model, a variant or a tiny embedder."""
    places = [f"models/{case}/config.json", f"logits/{case}.json", f"embedders/{case}/config.json"]
    places += [f"{sense}/{case}/config.json" for sense in ("vision", "audio")]
    path = next(FIXTURES / place for place in places if (FIXTURES / place).exists())
    return json.loads(path.read_text())["model_type"]


def supported(lockstep, model):
    """The architectures that the program lists when it refuses this one."""
    error = lockstep("info", "-m", model, "--runner", "native", status=1).stderr
    return set(re.search(r"expected one of ([\w, -]+)", error)[1].split(", "))


def record_members(path):
    with zipfile.ZipFile(path) as record:
        return record.namelist()


ROWS = read_table()
WITH_TOWERS = [
    path.parent.name
    for sense in ("vision", "audio")
    for path in (FIXTURES / sense).glob("*/config.json")
]
EMBEDDERS = [
    name
    for file in ("tiny.json", "encoders.json")
    for kind in ("embeddings", "scores")
    for name in json.loads((FIXTURES / "embedders" / file).read_text())[kind]
]
REAL_SIZES = {
    name: entry
    for path in (FIXTURES / "real-sizes").glob("*.json")
    for name, entry in json.loads(path.read_text()).items()
}
CHECKED_TYPES = {
    "transformers": {type_of(path.stem) for path in (FIXTURES / "logits").glob("*.safetensors")}
    | {type_of(name) for name in EMBEDDERS + WITH_TOWERS},
    # A record may hold a converted file alone, without an answer.
    "llama.cpp": {
        type_of(path.stem)
        for path in (FIXTURES / "llama-cpp").rglob("*.npz")
        if {"logprobs.npy", "answers.npy"} & set(record_members(path))
    },
    "Real size": {entry["config"]["model_type"] for entry in REAL_SIZES.values() if "cut" in entry},
}


def test_each_model_type_has_one_row(lockstep, tiny_copy):
    (tiny_copy / "config.json").write_text('{"model_type": "unheard_of"}')
    listed = [name for row in ROWS for name in names(row["`model_type`"])]
    assert sorted(listed) == sorted(supported(lockstep, tiny_copy))


def test_each_gguf_name_is_listed(lockstep, tiny, tmp_path):
    lockstep("convert", tiny, tmp_path / "tiny.gguf")
    keys = {"general.architecture": "unheard_of"}
    model = rewrite_gguf(tmp_path / "tiny.gguf", tmp_path / "other.gguf", keys)
    assert {name for row in ROWS for name in names(row["GGUF name"])} == supported(lockstep, model)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["Family"])
def test_a_row_says_what_its_family_was_checked_against(row):
    types = set(names(row["`model_type`"]))
    checks = {column: "Yes" if types & have else "No" for column, have in CHECKED_TYPES.items()}
    assert {column: row[column] for column in checks} == checks

    sources = [*(ROOT / "tests/python").glob("*.py"), FIXTURES / "greedy.json"]
    sources += (FIXTURES / "embedders").glob("*.json")
    downloaded = set(re.findall(r'"[\w-]+/([\w.-]+)"', "".join(p.read_text() for p in sources)))
    assert set(row["Real weights"].split(", ")) - downloaded <= {"No"}


def test_each_model_with_greedy_tokens_is_listed():
    listed = {name for row in ROWS for name in row["Real weights"].split(", ")}
    cases = json.loads((FIXTURES / "greedy.json").read_text())
    assert {case["model"].split("/")[1] for case in cases} <= listed
