"""The static programs, each in a root folder that holds no other file of a system.

LOCKSTEP_STATIC_BUILD names the folder that `scripts/cross.sh musl` builds.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from http_server import Server
from mock_hub import Hub, self_signed

pytestmark = pytest.mark.skipif(
    not os.environ.get("LOCKSTEP_STATIC_BUILD"),
    reason="set LOCKSTEP_STATIC_BUILD to the folder that `scripts/cross.sh musl` builds",
)


class Root:
    def __init__(self, folder, processor):
        self.folder = folder
        build = Path(os.environ["LOCKSTEP_STATIC_BUILD"])
        # Anyone may change root in a user namespace, but a container's root may be denied one.
        enter = [] if os.getuid() == 0 else [shutil.which("unshare"), "--map-root-user"]
        self.command = [*enter, "/usr/sbin/chroot", folder]
        if processor == "arm64":
            self.command.append(self.add(shutil.which("qemu-aarch64-static")))
            build /= "arm64"
        self.command.append(self.add(build / "lockstep"))

    def add(self, path, name=None):
        """Copies a file in, and gives its path as the program sees it."""
        inside = Path(name or Path(path).name)
        (self.folder / inside).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, self.folder / inside)
        return f"/{inside}"

    def run(self, *args, **variables):
        command = [*self.command, *map(str, args)]
        done = subprocess.run(command, env=variables, input=b"", capture_output=True, timeout=600)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()


@pytest.fixture(params=["x86-64", "arm64"])
def root(request, tmp_path):
    (tmp_path / "root").mkdir()
    yield Root(tmp_path / "root", request.param)
    shutil.rmtree(tmp_path / "root")


def test_a_real_model_gives_the_bits_of_the_ordinary_build(lockstep, root, small_gguf):
    flags = ["-c", 64, "-t", 1, "-n", 4, "--seed", 7, "--n-probs", 5, "--raw", "The sky is"]
    expected = lockstep.json("run", "-m", small_gguf, *flags)
    answer = json.loads(root.run("run", "-m", root.add(small_gguf), "--json", *flags))
    assert len(answer["completion_probabilities"]) == 4
    for field in ("tokens", "content", "completion_probabilities"):
        assert answer[field] == expected[field]


def test_a_jpeg_gives_the_bits_of_the_ordinary_build(lockstep, root, fixtures):
    model, picture = fixtures / "vision/qwen3-vl", fixtures / "codecs/progressive.jpg"
    shutil.copytree(model, root.folder / model.name)
    flags = ["-c", 256, "-t", 1, "-n", 4, "--ignore-eos", "--seed", 7, "--n-probs", 5, "What?"]
    expected = lockstep.json("run", "-m", model, "--image", picture, *flags)
    inside = ["-m", f"/{model.name}", "--image", root.add(picture)]
    answer = json.loads(root.run("run", *inside, "--json", *flags))
    assert len(answer["completion_probabilities"]) == 4
    for field in ("tokens", "content", "completion_probabilities"):
        assert answer[field] == expected[field]


def test_it_downloads_over_https_with_another_distributions_settings(root, tiny, tmp_path):
    tls, certificate = self_signed(tmp_path)
    root.add(certificate, "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem")
    (root.folder / "etc/hosts").write_text("127.0.0.1 hub.test\n")
    # It must not try to load the module that this names.
    (root.folder / "etc/nsswitch.conf").write_text("hosts: resolve [UNAVAIL=return] files\n")
    files = {name: (tiny / name).read_bytes() for name in ("config.json", "tokenizer.json")}
    files["model.safetensors"] = (tiny / "model.safetensors").read_bytes()
    hub = Hub(files, tls)
    try:
        endpoint = hub.front.url.replace("127.0.0.1", "hub.test")
        snapshot = root.run("pull", "owner/model", HF_ENDPOINT=endpoint, HOME="/home").strip()
    finally:
        hub.close()
    stored = root.folder / snapshot.lstrip("/")
    assert {path.name: path.read_bytes() for path in stored.iterdir()} == files


def test_it_serves_and_writes_files(lockstep, root, tiny, tiny_server, tmp_path):
    shutil.copytree(tiny, root.folder / tiny.name)
    root.run("convert", f"/{tiny.name}", "/tiny.gguf")
    lockstep("convert", tiny, tmp_path / "tiny.gguf")
    assert (root.folder / "tiny.gguf").read_bytes() == (tmp_path / "tiny.gguf").read_bytes()

    class StaticServer(Server):
        def __init__(self):
            self.start([*root.command, "serve", "--port", 0, "-m", "/tiny.gguf", "-c", 256], None)

    request = {"messages": [{"role": "user", "content": "Grüße"}], "seed": 3, "max_tokens": 12}
    request["logprobs"] = True
    expected = tiny_server.post("/v1/chat/completions", **request)["choices"]
    with StaticServer() as server:
        assert server.post("/v1/chat/completions", **request)["choices"] == expected
        # It draws a seed without /dev/urandom.
        unseeded = server.post("/completion", prompt="a", n_predict=1)
        assert 0 <= unseeded["generation_settings"]["seed"] < 2**31
