"""Models by name on the command line: `run MODEL`, `show`, `rm` and `ps`."""

import json
import os
import re
import shutil

import pytest
from mock_hub import put_in_cache
from terminal import Terminal

DEFAULT, TUNED = "ibm-granite/granite-4.0-350m", "Owner/Parrot2-135M-Instruct"


@pytest.fixture
def cache(scripted, tmp_path, monkeypatch):
    """Each model's answer tells which one it is."""
    put_in_cache(tmp_path / "hub", DEFAULT, scripted("default"))
    put_in_cache(tmp_path / "hub", TUNED, scripted("parrot"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "hub"


def test_run_tells_a_model_from_a_prompt(lockstep, cache, scripted):
    for name in [TUNED.lower(), "parrot2:135m", f"https://huggingface.co/{TUNED}/tree/main"]:
        assert lockstep("run", name, "hi", "there").stdout == "parrot"
    assert lockstep("run", "parrot2:latest", stdin="hi").stdout == "parrot"
    assert lockstep("run", scripted("folder"), "-p", "hi").stdout == "folder"
    assert lockstep("chat", f"hf.co/{TUNED}", stdin="hi\n").stdout == "parrot\n"
    for prompt in ["hello", "H2O", "12:30", "24/7", "Q:", "hub", "llama3.2:1b is what?"]:
        assert lockstep("run", prompt).stdout == "default"
    assert lockstep("run", "-p", "parrot2").stdout == "default"
    assert lockstep("run", "-m", DEFAULT, "parrot2").stdout == "default"


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("llama3.2:1b", "-p"),
        ("mistral", "-p"),
        ("Other-7B", "-p"),
        ("parrot2:1b", f"did you mean {TUNED}?"),
        ("granit-4.0-350m", f"did you mean {DEFAULT}?"),
        ("owner/absent", "not in the cache"),
        ("models/absent.gguf", "no file or folder"),
        ("./absent", "no file or folder"),
    ],
)
def test_a_name_that_is_not_installed_is_not_answered_as_a_prompt(lockstep, cache, name, advice):
    done = lockstep("run", name, stdin="hi", status=1)
    assert done.stdout == "" and name in done.stderr and advice in done.stderr


def test_a_model_alone_starts_a_chat_on_a_terminal_and_is_wrong_in_a_script(lockstep, cache):
    assert "taken as the model" in lockstep("run", "parrot2", status=2).stderr
    with Terminal(lockstep.path, "run", "parrot2") as terminal:
        terminal.wait_for_line_editor()
        terminal.type("hi\r")
        terminal.expect("parrot\r\n")


def test_show_list_and_rm(lockstep, cache):
    assert TUNED in lockstep("show", "parrot2").stdout
    assert "no installed model" in lockstep("show", "owner/absent", status=1).stderr
    assert f"did you mean {TUNED}?" in lockstep("rm", "parrot2", status=1).stderr
    assert "empty" in lockstep("rm", TUNED, "--models-dir", "", status=2).stderr
    assert lockstep("ls", "-q").stdout.split() == [TUNED, DEFAULT]
    assert TUNED in lockstep("rm", "parrot2-135m-instruct").stderr
    assert [model["name"] for model in lockstep.json("list")] == [DEFAULT]
    assert [path.name for path in cache.glob("models--*")] == [
        "models--ibm-granite--granite-4.0-350m"
    ]


def test_a_folder_of_models(lockstep, tiny, tmp_path):
    os.utime(shutil.copytree(tiny, tmp_path / "mine") / "config.json", (0, 4102444800))
    [model] = lockstep.json("list", "--models-dir", tmp_path)
    assert (model["name"], model["modified"]) == ("mine", "2100-01-01T00:00:00Z")
    assert str(tmp_path / "mine") in lockstep("show", "MINE", "--models-dir", tmp_path).stdout
    lockstep("rm", "mine", "--models-dir", tmp_path)
    assert lockstep.json("list", "--models-dir", tmp_path) == []


def test_rm_leaves_ollamas_store_and_other_weights_usable(lockstep, tiny, tmp_path):
    blob = tmp_path / "ollama/blobs/sha256-0"
    blob.parent.mkdir(parents=True)
    lockstep("convert", tiny, blob)
    assert lockstep.json("list", "--models-dir", tmp_path / "ollama") == []
    (tmp_path / "linked.gguf").symlink_to(blob)
    (shutil.copytree(tiny, tmp_path / "trained") / "pytorch_model.bin").touch()
    before = set(os.listdir(tmp_path / "trained"))
    done = lockstep("rm", "linked", "trained", "--models-dir", tmp_path)
    assert f"only a link is removed; {blob} stays" in done.stderr and blob.exists()
    assert before - set(os.listdir(tmp_path / "trained")) == {"model.safetensors"}


def test_chat_changes_to_another_quantisation_of_its_model(lockstep, cache):
    lines = "/model parrot2:f16\n/model parrot2\n"
    shown = lockstep("chat", TUNED, "--quant", "F32", stdin=lines).stderr
    assert re.findall(r" at (\w+), with", shown) == ["F16", "F32"]


def test_ps_asks_the_server_with_its_key(lockstep, serve, cache):
    server = serve(TUNED, "-c", 64, "--api-key", "secret")
    ask = ["ps", "--port", server.port]
    assert "needs an API key" in lockstep(*ask, status=1).stderr
    assert "refused the API key" in lockstep(*ask, "--api-key", "other", status=1).stderr
    header, row = lockstep(*ask, env={"LOCKSTEP_API_KEY": "secret"}).stdout.splitlines()
    assert header.split() == ["NAME", "SIZE", "CONTEXT", "UNTIL"]
    assert row.startswith(TUNED) and row.split()[3:] == ["64", "for", "ever"]
    answer = lockstep("ps", "--host", server.url, "--api-key", "secret", "--json").stdout
    assert json.loads(answer)["models"][0]["name"].startswith(TUNED)
    assert "no server answers" in lockstep("ps", "--host", cache / "no.sock", status=1).stderr
