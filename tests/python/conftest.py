"""Fixtures for the tests that drive the `lockstep` program and the Python package."""

import contextlib
import functools
import itertools
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import tiny_media
from http_server import Server
from mock_hub import put_in_cache
from scripted_model import write_scripted_model

ROOT = Path(__file__).resolve().parents[2]
DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"

# The package runs from the source tree, here and in the programs that the tests start.
os.environ.setdefault("LOCKSTEP_LIBRARY", str(ROOT / "build/liblockstep.so"))
os.environ["PYTHONPATH"] = str(ROOT / "python")

# A background job ignores Ctrl-C, and nohup a hang-up. So would the programs that the tests signal.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# These sweep faults, wait for timeouts, build an installation, or run llama.cpp or a browser.
SLOW_FILES = {
    "test_c_abi",
    "test_cli_stdin",
    "test_docs",
    "test_faults",
    "test_hub",
    "test_libllama",
    "test_libllama_faults",
    "test_media",
    "test_page",
    "test_projectors",
    "test_server_memory",
    "test_server_operation",
    "test_weight_types",
}


class Program:
    """Runs the program. Arguments may be paths or numbers; output is decoded as strict UTF-8."""

    def __init__(self, path):
        self.path = path

    def __call__(self, *args, stdin="", env=None, status=0, timeout=600):
        """`env` adds to the environment. The exit status must be `status`, unless that is None."""
        done = subprocess.run(
            [self.path, *map(str, args)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            capture_output=True,
            timeout=timeout,
        )
        # Text mode would hide carriage returns.
        done.stdout = done.stdout.decode()
        done.stderr = done.stderr.decode()
        assert status in (None, done.returncode), f"exit status {done.returncode}: {done.stderr}"
        return done

    def json(self, *args, **options):
        """The object that the command prints with --json."""
        return json.loads(self(*args, "--json", **options).stdout)

    def jsonl(self, *args, rows, **options):
        """The lines that the command prints with --jsonl, given `rows` as its input."""
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        output = self(*args, "--jsonl", stdin=lines, **options).stdout
        return [json.loads(line) for line in output.split("\n")[:-1]]


def pytest_addoption(parser):
    parser.addoption("--soak", type=int, default=600, help="how many requests the soak test sends")
    parser.addoption("--lark-seeds", type=int, default=150, help="how many grammars to generate")


def pytest_itemcollected(item):
    if "real_model" in item.fixturenames:
        item.add_marker("real_model")
    if item.path.stem in SLOW_FILES:
        item.add_marker("slow")


@pytest.fixture(scope="session")
def lockstep():
    path = Path(os.environ.get("LOCKSTEP_BIN", ROOT / "build/lockstep")).resolve()
    assert path.is_file(), f"{path} is not built; run scripts/test.sh, or set LOCKSTEP_BIN"
    return Program(path)


@pytest.fixture(scope="session")
def fixtures():
    """The folder of committed fixtures."""
    return ROOT / "tests/fixtures"


@pytest.fixture(scope="session")
def tiny(fixtures):
    """A Llama model with random weights and a chat template."""
    return fixtures / "models/llama"


@pytest.fixture
def tiny_copy(tiny, tmp_path):
    """The same, to edit."""
    return shutil.copytree(tiny, tmp_path / "моделі 2")


@pytest.fixture
def tiny_as_default(tiny, tmp_path, monkeypatch):
    """Puts the tiny model in a hub cache of its own, under the name of the default model."""
    put_in_cache(tmp_path / "hub", DEFAULT_MODEL, tiny)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def scripted(tmp_path):
    """Gives the folder of a model that writes these tokens and ends."""
    numbers = itertools.count()
    return lambda *script: write_scripted_model(tmp_path / f"scripted-{next(numbers)}", script)


@pytest.fixture
def serve(lockstep):
    """Starts a server with these flags, which lasts until the end of the test."""
    with contextlib.ExitStack() as servers:
        yield lambda *flags, **options: servers.enter_context(
            Server(lockstep.path, *flags, **options)
        )


@pytest.fixture(scope="session")
def tiny_server(lockstep, tiny):
    """The tiny model with a context of 256 tokens, which also embeds."""
    with Server(lockstep.path, "-m", tiny, "-c", 256, "-t", 1, "--embedding", tiny) as server:
        yield server


@pytest.fixture(scope="session")
def media_model(lockstep, fixtures, tmp_path_factory):
    """Gives the flags for a tiny model with a projector of this kind."""
    folder = tmp_path_factory.mktemp("media")

    @functools.cache
    def model(name):
        return tiny_media.write_model(lockstep, fixtures / "models" / name, folder / f"{name}.gguf")

    @functools.cache
    def flags(name, kind, seed=0, width=64):
        path = folder / f"mmproj-{kind.__name__}-{seed}-{width}.gguf"
        tiny_media.write_projector(path, kind, width, seed)
        return ["-m", model(name), "--mmproj", path, "-c", 1024, "-t", 1]

    return flags


@pytest.fixture(scope="session")
def media_server(lockstep, media_model):
    """It reads images, and answers with 16 greedy tokens."""
    flags = [*media_model("llama", tiny_media.idefics3), "--temp", 0, "-n", 16, "--ignore-eos"]
    with Server(lockstep.path, *flags) as server:
        yield server


@pytest.fixture(scope="session")
def real_model(lockstep):
    """Gives the local path of a model on the hub, downloading it the first time."""

    @functools.cache
    def pull(name):
        return lockstep("pull", name, status=None, timeout=3600)

    def find(name):
        done = pull(name)
        if done.returncode != 0:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"cannot download {name}: {done.stderr.strip()}")
        return Path(done.stdout.strip())

    return find


@pytest.fixture(scope="session")
def small_model(real_model):
    """The folder of the smallest real model that can hold a conversation."""
    return real_model("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def small_gguf(lockstep, small_model, tmp_path_factory):
    """The same model as a Q8_0 GGUF, which loads faster."""
    path = tmp_path_factory.mktemp("gguf") / "small.gguf"
    lockstep("convert", small_model, path, "--quant", "Q8_0")
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def small_server(lockstep, small_gguf):
    """That model, greedy, and brief unless a request says otherwise."""
    flags = ["-m", small_gguf, "-c", 2048, "--temp", 0, "-n", 60, "-t", 1]
    with Server(lockstep.path, *flags) as server:
        yield server


@pytest.fixture(scope="session")
def shared_data():
    """Gives the path of a file of the public test data, which lies beside the clone."""

    def find(name):
        path = ROOT.parent / "shared/data" / name
        if not path.exists():
            pytest.skip(f"the public test data has no {name} here")
        return path

    return find


@pytest.fixture(scope="session")
def llama_tool():
    """Gives the path of one of llama.cpp's programs, from LLAMA_CPP_BIN or else PATH."""

    def find(name):
        path = shutil.which(name, path=os.environ.get("LLAMA_CPP_BIN"))
        if path is None:
            pytest.skip(f"{name} is not installed; set LLAMA_CPP_BIN to its folder")
        return Path(path)

    return find


@pytest.fixture(scope="session")
def llama_output(tmp_path_factory):
    """Runs a command of llama.cpp, and gives all the bytes that it means to print."""
    source = Path(__file__).with_name("finish_llama_log.cpp")
    library = tmp_path_factory.mktemp("llama") / "finish_log.so"
    subprocess.run(["c++", "-shared", "-fPIC", source, "-o", library], check=True)
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "check": True}
    return lambda command: (
        subprocess.run(command, env=os.environ | {"LD_PRELOAD": str(library)}, **options).stdout
    )


@pytest.fixture(scope="session")
def libllama(lockstep, fixtures):
    """Skips the test unless the program can open libllama."""
    done = lockstep("info", "-m", fixtures / "libllama/mamba.gguf", status=None)
    if "CMAKE_PREFIX_PATH" in done.stderr:
        is_expected = os.environ.get("CI") and os.environ.get("LLAMA_CPP_BIN")
        give_up = pytest.fail if is_expected else pytest.skip
        give_up("libllama is not installed; build with CMAKE_PREFIX_PATH set to its prefix")
