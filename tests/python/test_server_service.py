"""Running the server as a service: its config file, its Unix socket and the files in the .deb."""

import contextlib
import http.client
import json
import re
import shutil
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import ROOT
from http_server import PATIENCE, wait_for
from mock_hub import put_in_cache

CONFIG = """\
# A comment, and an empty line.

; Another.
PORT = 1
api_key = "first # key"
--api-key=second
ctx-size = 128
temp = 0.25
no-webui
no-slots = false
models-autoload = no
keep-alive = 1h
t = 1

[ second ]
c = 64
temp = 0.5

[*]
top-k = 7
"""


def test_a_config_file_sets_flags_for_the_server_and_for_one_model(
    serve, tiny_as_default, fixtures, tmp_path
):
    put_in_cache(tmp_path / "hub", "acme/second", fixtures / "models/qwen2")
    path = tmp_path / "налаштування 2.conf"
    path.write_bytes(b"\xef\xbb\xbf" + CONFIG.replace("\n", " \r\n").encode())
    # The command line wins wherever it stands, as does the port that the fixture gives.
    server = serve("--top-k", 9, "--config", path)
    assert server.request("/props").status == 401
    assert server.with_key("first # key").request("/slots").status == 200
    server = server.with_key("second")
    assert server.request("/").status == 404
    assert "not loaded" in server.refusal("/completion", prompt="a")

    for name, expected in ("", (128, 0.25, 9)), ("second", (64, 0.5, 9)):
        settings = server.get(f"/props?model={name}")["default_generation_settings"]
        assert (
            settings["n_ctx"],
            *map(settings["params"].get, ["temperature", "top_k"]),
        ) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ctx-sise = 8", "2: ctx-sise is not a setting of this command; did you mean ctx-size?"),
        ("config = other", "2: config is not a setting"),
        ("ctx-size = many", "2: ctx-size: context_length is"),
        ("ctx-size", "2: ctx-size needs a value"),
        ("no-webui = perhaps", "2: no-webui takes true or false"),
        ("keep-alive = soon", "2: keep-alive: keep_alive is 'soon'"),
        ("api-key secret", "2: expected name = value"),
        ("api-key = secret # ours", "2: put a comment on a line of its own"),
        ("api-key =", "2: api-key:"),
        ("[open", "2: expected a model's name in brackets"),
        ("[any]\nport = 1", "3: port is not a setting of a single model"),
        ("ignore-eos\n[any]\nignore-eos = no", "4: ignore-eos is set for the whole server"),
        ("model = a/b\n[any]", "3: a section is for a model that loads on demand"),
    ],
)
def test_a_mistake_in_it_is_given_with_its_line(lockstep, tiny_as_default, tmp_path, text, message):
    path = tmp_path / "lockstep.conf"
    path.write_text(f"# The first line.\n{text}\n")
    said = lockstep("serve", "--port", 0, "--config", path, status=1, timeout=PATIENCE).stderr
    assert f"error: {path}:{message}" in said and "secret" not in said


def test_a_model_as_the_argument_wins_over_the_file(serve, tiny, tmp_path):
    (tmp_path / "lockstep.conf").write_text("model = absent.gguf\nalias = named\n")
    server = serve(tiny, "--config", tmp_path / "lockstep.conf")
    assert server.post("/completion", prompt="a", n_predict=1)["model"] == "named"


def test_every_line_of_the_sample_can_be_turned_on(serve, tiny_as_default, tiny, tmp_path):
    put_in_cache(tmp_path / "hub", "HuggingFaceTB/SmolLM2-1.7B-Instruct", tiny)
    sample = re.sub(r"(?m)^#(?=\S)", "", (ROOT / "packaging/lockstep.conf").read_text())
    sample = re.sub(r"models-dir = .*", "", sample).replace("/var/cache", str(tmp_path))
    (tmp_path / "lockstep.conf").write_text(sample)
    server = serve("--config", tmp_path / "lockstep.conf").with_key("a-long-random-text")
    assert [model["meta"]["n_ctx"] for model in server.get("/models")["data"]] == [8192, 4096]


def test_systemd_accepts_the_unit(lockstep, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    unit = (ROOT / "packaging/lockstep.service").read_text()
    unit = unit.replace("/usr/bin/lockstep", f'"{lockstep.path}"')
    (tmp_path / "lockstep.service").write_text(unit)
    done = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / "lockstep.service"], capture_output=True, text=True
    )
    assert (done.returncode, "lockstep" in done.stderr) == (0, False), done.stderr


def complete_through(path):
    connection = http.client.HTTPConnection("any-name")
    with contextlib.closing(connection):
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(path))
        connection.request("POST", "/completion", json.dumps({"prompt": "a", "n_predict": 2}))
        return connection.getresponse().status


def test_a_unix_socket_is_private_and_never_replaces_what_is_in_use(lockstep, tiny):
    # A socket's path has about a hundred bytes at most, which tmp_path may exceed.
    with tempfile.TemporaryDirectory() as folder:
        path, log = Path(folder, "lockstep.sock"), Path(folder, "log")
        command = ["serve", "-m", str(tiny), "-t", "1", "--host", str(path)]

        @contextlib.contextmanager
        def started(*flags):
            with log.open("w") as errors:
                process = subprocess.Popen([lockstep.path, *command, *flags], stderr=errors)
            try:
                wait_for(lambda: log.read_text() or process.poll() is not None)
                assert log.read_text() == f"listening on unix://{path}\n"
                yield process
            finally:
                process.kill()
                process.wait()

        path.write_text("notes")
        assert "is not a socket" in lockstep(*command, status=1).stderr
        assert path.read_text() == "notes"
        path.unlink()

        with started():
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
            assert "in use" in lockstep(*command, status=1).stderr
            assert complete_through(path) == 200
        assert path.is_socket()  # It was killed.

        with started("--socket-mode", "660") as process:
            assert (stat.S_IMODE(path.stat().st_mode), complete_through(path)) == (0o660, 200)
            process.terminate()
            assert process.wait(PATIENCE) == 0
        assert not path.exists()

        for unusable in f"{folder}/absent/a.sock", f"{folder}/{'long' * 30}.sock":
            assert (
                f"cannot listen on {unusable}"
                in lockstep(*command, "--host", unusable, status=1).stderr
            )
