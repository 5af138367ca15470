"""The completion scripts in the real shells, and the man page in groff."""

import os
import re
import shutil
import subprocess

import pytest
from mock_hub import put_in_cache
from terminal import Terminal

# What is typed before Tab, and the word that it then ends in.
COMPLETIONS = [
    ("perp", "perplexity"),
    ("grammar gb", "gbnf"),
    ("grammar check --as-g", "--as-generated"),
    ("run hi --mirostat-l", "--mirostat-lr"),
    ("run owner/model two words --mirostat-l", "--mirostat-lr"),
    ("run -ctk q8", "q8_0"),
    ("chat -m owner/m", "owner/model"),
    ("rm own", "owner/model"),
    ("run -f not", "notes.txt"),
    ("help conv", "convert"),
]


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed; scripts/packages.sh shells installs it")


@pytest.fixture
def home(lockstep, tiny, tmp_path, monkeypatch):
    put_in_cache(tmp_path / "hub", "owner/model", tiny)
    (tmp_path / "notes.txt").touch()
    for name in "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("PATH", f"{lockstep.path.parent}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("shell", "setup"),
    [
        ("bash --norc", ". ./_lockstep"),
        ("zsh -f", "fpath=($PWD $fpath); autoload compinit; compinit -uD"),
    ],
)
def test_tab_completes(lockstep, home, shell, setup):
    name = shell.split()[0]
    need(name)
    (home / "_lockstep").write_text(lockstep("completions", name).stdout)
    with Terminal(*shell.split()) as terminal:
        terminal.type(f"{setup}; PS1=rea'dy>'\r")
        for typed, word in COMPLETIONS:
            terminal.expect("ready>")
            # Ctrl-A goes back to the start of the line.
            terminal.type(f"lockstep {typed}\t\x01printf '(%s)' \r")
            assert f"({word})" in terminal.expect(r"\(lockstep\)(\([^)]*\))+[^(]")


def test_bash_never_expands_a_models_name(lockstep, home):
    (home / "hub/models--owner--model/snapshots" / ("a" * 40) / "a $(echo b).gguf").touch()
    script = "source <(lockstep completions bash); COMP_LINE='lockstep rm owner/' COMP_POINT=99;"
    script += "_lockstep; eval \"printf '(%s)' ${COMPREPLY[*]}\""
    done = subprocess.run(["bash", "--norc", "-c", script], capture_output=True, text=True)
    assert done.stdout == "(owner/model)(owner/model:a $(echo b))"


def test_fish_completes(lockstep, home):
    need("fish")
    (home / "lockstep.fish").write_text(lockstep("completions", "fish").stdout)
    asks = "".join(f"complete -C 'lockstep {typed}' | head -1;" for typed, _ in COMPLETIONS)
    done = subprocess.run(
        ["fish", "--no-config", "-c", f"source lockstep.fish; {asks}"],
        capture_output=True,
        text=True,
    )
    assert done.stderr == ""
    offered = [line.split("\t")[0] for line in done.stdout.splitlines()]
    assert offered == [word for _, word in COMPLETIONS]


def test_the_man_page_has_every_command_and_flag_and_no_warning(lockstep):
    need("groff")
    done = subprocess.run(
        ["groff", "-man", "-ww", "-Kutf8", "-Tutf8", "-P-cbou"],
        input=lockstep("manual").stdout,
        capture_output=True,
        text=True,
    )
    assert done.stderr == ""
    commands = re.findall(r"^  (\w+)  ", lockstep("help").stdout, re.MULTILINE)
    assert len(commands) > 15
    assert [name for name in commands if f"lockstep {name} " not in done.stdout] == []
    flags = set(re.findall(r"--[a-z][\w-]+", lockstep("help", "batch").stdout)) - {"--help"}
    assert flags - set(re.findall(r"--[\w-]+", done.stdout)) == set()
