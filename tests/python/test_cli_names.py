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


@pytest.fixture
def folder(lockstep, cache, scripted, fixtures, tmp_path):
    """A folder of models beside the cache, which has another model that `parrot2` names."""
    folder = tmp_path / "models"
    shutil.copytree(scripted("mine"), folder / "parrot2")
    shutil.copytree(fixtures / "embedders/bert", folder / "bert")
    shutil.copytree(fixtures / "embedders/bert-classifier", folder / "ranker")
    lockstep("convert", scripted("loose"), folder / "my notes.gguf")
    return folder


def test_a_name_in_a_folder_of_models_runs(lockstep, folder, scripted):
    def there(*arguments, **options):
        return lockstep(*arguments, "--models-dir", folder, **options)

    assert there("run", "PARROT2", "hi").stdout == "mine"
    assert there("run", "my notes", "hi").stdout == "loose"
    assert there("run", "-m", "parrot2", "-md", "parrot2:f16", "hi").stdout == "mine"
    assert there("run", scripted("path"), "hi").stdout == "path"
    done = there("chat", "parrot2:f16", stdin="hi\n/model my notes\nhi\n/model parrot2:f32\n")
    assert done.stdout == "mine\nloose\n"
    assert re.findall(r" at (\w+), with", done.stderr)[-1] == "F32"
    assert "mine" in there("batch", "-m", "parrot2", "-i", "-", "-o", "-", stdin="hi\n").stdout
    # Neither the cache nor the hub is asked, for the default model either.
    assert "did you mean parrot2?" in there("run", "-m", "parot2", "hi", status=1).stderr
    assert f"no model named '{DEFAULT}'" in there("run", "hello", status=1).stderr


def test_every_command_that_takes_a_model_takes_a_folder_of_them(lockstep, folder, tiny, tmp_path):
    shutil.copytree(tiny, folder / "tiny")
    (tmp_path / "text").write_text("The quick brown fox jumps over the lazy dog. " * 4)
    (tmp_path / "result").write_text(lockstep("run", tiny, "hi", "-n", 2, "--json").stdout)
    for command in [
        "info tiny",
        "tokenize -m tiny hi",
        "template -m tiny",
        "grammar check -m tiny --jsonl",
        "verify result -m tiny",
        "convert tiny out.gguf",
        "bench -m tiny -p 2 -n 1 -r 1",
        "perplexity -m tiny --against tiny:f16 -f text -c 16 --chunks 1",
        "embed -m bert hi",
        "rerank -m ranker hi there",
        "batch --embedding bert -i text -o -",
    ]:
        stdin = '{"messages": []}' if command.startswith("template") else ""
        lockstep(*command.split(), "-t", 1, "--models-dir", folder, stdin=stdin)


def test_serve_keeps_a_model_of_its_folder_loaded_by_name(serve, folder):
    server = serve("parrot2", "--models-dir", folder, "-c", 64, "-t", 1)
    answer = server.post("/v1/completions", prompt="hi")
    assert (answer["model"], answer["choices"][0]["text"]) == ("parrot2", "mine")
    assert [model["id"] for model in server.get("/v1/models")["data"]].count("parrot2") == 1


def test_the_routes_about_models_warn_of_unknown_fields(serve, folder):
    server = serve("--models-dir", folder, "-c", 64, "-t", 1)
    for path in ["/models/load", "/api/show", "/models/unload"]:
        assert "keepalive" in server.post(path, model="parrot2", keepalive=5)["warnings"][0]
    assert "warnings" not in server.post("/api/show", name="parrot2", verbose=True)


def test_a_scale_after_an_adapter_is_not_the_prompt(lockstep, tiny, fixtures):
    def tokens(*arguments):
        flags = ["--temp", 0, "-n", 8, "-t", 1, "--lora-scaled"]
        return lockstep.json("run", tiny, *flags, *arguments)["tokens"]

    adapter = fixtures / "lora/llama"
    assert tokens(adapter, "-4", "7") == tokens(f"{adapter}:-4", "7") != tokens(adapter, "-p", "7")


def test_a_tilde_is_the_home_folder_wherever_a_path_is_typed(lockstep, serve, fixtures, tmp_path):
    for name in ["models/llama", "lora/llama", "embedders/bert"]:
        shutil.copytree(fixtures / name, tmp_path / name)
    home = {"HOME": str(tmp_path)}
    assert "models/llama" in lockstep("list", "--models-dir=~", env=home).stdout
    adapters = "--lora=~/lora/llama:0.5,~/lora/llama"
    lockstep("run", "~/models/llama", "hi", "-n", 1, adapters, env=home)
    (tmp_path / "conf").write_text("models-dir = ~/models\nembedding = ~/embedders/bert\n")
    server = serve("--config=~/conf", "-t", 1, env=home)
    assert "llama" in [model["id"] for model in server.get("/v1/models")["data"]]
    assert (
        "at ~/models"
        in lockstep("list", "--models-dir=~/models", env={"HOME": ""}, status=1).stderr
    )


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
