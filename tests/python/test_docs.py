"""Runs the manual's shell and Python examples, and follows its links.

A page's examples run in order, in one folder. Tiny models stand in for those that they name, except
on the Python page, whose examples need sensible answers. An example that cannot run here follows a
line such as `<!-- not run: it needs a GPU -->`.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from http_server import Server
from mock_hub import put_in_cache
from seeded_adapter import write_seeded_adapter

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"(<!-- not run: .+ -->\n)?```(sh|python)\n((?s:.*?))```")

STAND_INS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "models/llama",
    "ibm-granite/granite-4.0-350m": "models/llama",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "models/llama",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "models/llama",
    "sentence-transformers/all-MiniLM-L6-v2": "embedders/bert",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "embedders/bert-classifier",
}
TEXTS = ["notes.txt", "passages.txt", "questions.txt", "request.txt", "story.txt", "old_version.py"]


def examples_of(page):
    found = EXAMPLE.findall(page.read_text())
    return [(language, code) for excuse, language, code in found if not excuse]


@pytest.fixture(scope="module")
def tiny_hub(fixtures, tmp_path_factory):
    """The variables for a Hugging Face cache that holds the stand-ins."""
    cache = tmp_path_factory.mktemp("hub")
    for name, fixture in STAND_INS.items():
        put_in_cache(cache, name, fixtures / fixture)
    return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}


@pytest.fixture
def workplace(lockstep, tiny, tmp_path):
    """A folder with the files and programs that the examples name."""
    (tmp_path / "build").mkdir()
    (tmp_path / "build/lockstep").symlink_to(lockstep.path)
    for program in "git", "slow-report":
        (tmp_path / "build" / program).write_text("#!/bin/sh\necho 'The sea is salty.'\n")
        (tmp_path / "build" / program).chmod(0o755)
    for name in TEXTS:
        (tmp_path / name).write_text("the water boils\na kettle\n")
    (tmp_path / "wiki.txt").write_text("The river runs to the sea. " * 100)
    (tmp_path / "chess.gbnf").write_text('root ::= "1. " [a-h] [34]\n')
    request = '{"custom_id": "1", "url": "/completion", "body": {"prompt": "x", "n_predict": 1}}'
    (tmp_path / "requests.jsonl").write_text(request + "\n")
    shutil.copytree(tiny, tmp_path / "folder")
    write_seeded_adapter(tmp_path / "my-adapter", tiny)
    for name, quant in ("model", "Q8_0"), ("model-Q4_K_M", "Q4_K_M"), ("model-F16", "F16"):
        lockstep("convert", tiny, tmp_path / f"{name}.gguf", "--quant", quant)
    return tmp_path


def run_examples(page, lockstep, folder, variables):
    environment = os.environ | variables | {"PATH": f"{folder / 'build'}:{os.environ['PATH']}"}

    def run(*command):
        done = subprocess.run(
            command, cwd=folder, env=environment, input=b"", capture_output=True, timeout=600
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr.decode()}"

    with contextlib.ExitStack() as servers:
        address = "no server was started"
        program = ""
        for language, code in examples_of(page):
            # A server runs beside the later commands, on a free port.
            if serve := re.search(r"^(?:build/)?lockstep serve(.*)\n", code, re.MULTILINE):
                flags = shlex.split(serve[1], comments=True)
                server = servers.enter_context(Server(lockstep.path, *flags, env=variables))
                address, code = f"127.0.0.1:{server.port}", code.replace(serve[0], "")
            code = code.replace("localhost:8080", address).replace("curl ", "curl --fail ")
            if language == "sh":
                run("bash", "-euo", "pipefail", "-c", code)
            else:
                program += code
        if program:
            run(sys.executable, "-c", program)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples_of(page) and page.name != "python.md"],
    ids=lambda page: page.name,
)
def test_the_examples_run(lockstep, workplace, tiny_hub, page):
    run_examples(page, lockstep, workplace, tiny_hub)


def test_the_examples_of_the_python_page_run(lockstep, workplace, real_model):
    for name in STAND_INS:
        if "granite" in name or "MiniLM" in name:
            real_model(name)
    run_examples(ROOT / "docs/python.md", lockstep, workplace, {})


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_and_source_path_leads_somewhere():
    broken = []
    for page in *PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md":
        text = page.read_text()
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
        paths = re.findall(r"`((?:src|tests|bench|fuzz|scripts|examples)/[a-z0-9_./-]+)[` ]", text)
        broken += [f"{page.name}: {path}" for path in paths if not (ROOT / path).exists()]
    assert broken == []
