"""The Windows wheel in a Python for Windows, under Wine, held to the Linux library."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import lockstep as ls

ROOT = Path(__file__).resolve().parents[2]
BRIEF = {"seed": 5, "max_tokens": 24, "ignore_eos": True}
# The oldest that the package allows. Later ones also call functions that Wine 8 lacks.
DEPENDENCIES = ["cffi==1.15.1", "numpy==1.24.4", "pydantic==2.7.0"]

pytestmark = pytest.mark.skipif(
    not os.environ.get("LOCKSTEP_WINDOWS_BIN"),
    reason="run `scripts/cross.sh windows`, and set LOCKSTEP_WINDOWS_BIN to its lockstep.exe",
)

SCRIPT = """if True:
    import asyncio, json, signal, sys, threading
    from pathlib import Path
    import lockstep

    model, params = Path(sys.argv[1]), json.loads(sys.argv[2])
    engine = lockstep.Engine(model, threads=1, context_length=256)
    seen = {"platform": sys.platform, "sync": engine.chat("héllo", **params).result().tokens}

    async def stream():
        return [token async for chunk in engine.chat("héllo", **params) for token in chunk.tokens]

    async def together():
        endless = engine.chat("a", ignore_eos=True, ctx_shift=True)
        try:
            await asyncio.wait_for(endless, 0.01)
        except asyncio.TimeoutError:
            *streams, result = await asyncio.gather(
                stream(), stream(), engine.chat("héllo", **params)
            )
        return [*streams, result.tokens, (await endless).finish_reason]

    for loop in asyncio.ProactorEventLoop(), asyncio.SelectorEventLoop():
        seen[type(loop).__name__.strip("_")] = loop.run_until_complete(together())
        loop.close()

    engine.save_session(model / "séance 日本", seen["sync"])
    seen["session"] = engine.load_session(model / "séance 日本")
    try:
        lockstep.Engine(model / "нема.gguf")
    except lockstep.Error as error:
        seen["error"] = [error.kind, str(error)]

    endless = engine.chat("a", ignore_eos=True, ctx_shift=True)
    try:
        # The delay lets this thread reach the wait on a busy machine.
        threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
        endless.result()
    except KeyboardInterrupt:
        seen["interrupted"] = endless.result().finish_reason

    # Python must be able to end while a request runs.
    running = engine.chat("a", ignore_eos=True, ctx_shift=True)
    print(json.dumps(seen))
"""


def run(*command, **environment):
    # These would lead to the checkout's package and the Linux library.
    inherited = {k: v for k, v in os.environ.items() if k not in ("LOCKSTEP_LIBRARY", "PYTHONPATH")}
    done = subprocess.run(
        list(map(str, command)),
        env=inherited | environment,
        input="",
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def wine(*command):
    return run("wine", *command, LC_ALL="C.UTF-8", WINEDLLOVERRIDES="winedbg.exe=d")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    return Path(run(ROOT / "scripts/build-wheel.sh", "windows", folder).strip())


@pytest.fixture(scope="module")
def installation(wheel, tmp_path_factory):
    """A Python for Windows, with the wheel's package and, in bin/, its program."""
    prefix = tmp_path_factory.mktemp("windows") / "python"
    create = "micromamba create --quiet --yes --channel conda-forge --platform win-64 --no-deps"
    packages = ["python=3.10", "bzip2", "libffi", "liblzma", "libzlib", "openssl", "vc14_runtime"]
    run(*create.split(), "--prefix", prefix, *packages, CONDA_OVERRIDE_WIN="10")
    # micromamba puts pip there, and so hides Python's own Lib/ from Wine.
    shutil.rmtree(prefix / "lib", ignore_errors=True)
    install = "-m pip install --no-compile --platform win_amd64 --python-version 3.10"
    target = ["--only-binary", ":all:", "--target", prefix / "Lib/site-packages"]
    run(sys.executable, *install.split(), *target, wheel, *DEPENDENCIES)
    yield prefix
    shutil.rmtree(prefix)


@pytest.fixture(scope="module")
def seen(installation, tiny, tmp_path_factory):
    """What the script saw. One process does it all, since starting one is the dear part."""
    model = shutil.copytree(tiny, tmp_path_factory.mktemp("model") / "моделі 2")
    script = model.parent / "script.py"
    script.write_text(SCRIPT, encoding="utf-8")
    return json.loads(wine(installation / "python.exe", script, model, json.dumps(BRIEF)))


@pytest.fixture(scope="module")
def linux_tokens(tiny):
    with ls.Engine(tiny, threads=1, context_length=256) as engine:
        return engine.chat("héllo", **BRIEF).result().tokens


def test_a_thread_gets_the_tokens_of_linux(seen, linux_tokens):
    assert (seen["platform"], seen["sync"]) == ("win32", linux_tokens)


@pytest.mark.parametrize("loop", ["ProactorEventLoop", "WindowsSelectorEventLoop"])
def test_tasks_get_them_on_either_loop(seen, linux_tokens, loop):
    assert seen[loop] == [linux_tokens] * 3 + ["cancelled"]


def test_paths_and_errors_are_unicode(seen, linux_tokens):
    assert seen["session"] == linux_tokens
    kind, message = seen["error"]
    assert kind == "not_found" and "нема.gguf" in message


def test_ctrl_c_ends_a_wait(seen):
    assert seen["interrupted"] == "cancelled"


def test_the_program_runs_where_pip_puts_it(installation, tiny, linux_tokens):
    program = installation / "Lib/site-packages/bin/lockstep.exe"
    flags = ["-m", tiny, "-c", 256, "-t", 1, "--seed", 5, "-n", 24, "--ignore-eos", "--json"]
    assert json.loads(wine(program, "run", *flags, "héllo"))["tokens"] == linux_tokens


def test_the_dlls_have_names_of_their_own_and_their_licences(wheel):
    with zipfile.ZipFile(wheel) as archive:
        paths = [Path(name) for name in archive.namelist()]
    dlls = {path.name for path in paths if path.suffix == ".dll"}
    assert {name for name in dlls if not name.startswith("lockstep-")} == {"liblockstep.dll"}
    licensed = {path.parent.name for path in paths if "licenses" in path.parts}
    assert {"libcurl", "libjpeg-turbo", "libpng", "libwebp-base", "openssl", "pcre2"} <= licensed
