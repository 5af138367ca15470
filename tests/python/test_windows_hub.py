"""The Windows program's downloads and cache, under Wine, which can make no links."""

import shutil

import pytest
import test_windows
from mock_hub import Hub, self_signed

pytestmark = test_windows.pytestmark
windows, folder, hub = test_windows.windows, test_windows.folder, test_windows.hub


def snapshot(folder, hub):
    return folder / "hub/models--owner--model/snapshots" / hub.commit


def test_an_update_neither_fetches_nor_stores_the_weights_again(windows, hub, folder):
    windows("pull", "owner/model")
    old = snapshot(folder, hub)
    hub.files["config.json"] += b"\n"
    hub.storage.requests.clear()
    windows("pull", "--update", "owner/model")
    new = snapshot(folder, hub)
    assert (new / "config.json").read_bytes() == (old / "config.json").read_bytes() + b"\n"
    assert (new / "model.safetensors").samefile(old / "model.safetensors")
    assert hub.storage.requests == []
    assert list(old.parents[1].glob("blobs/*")) == []
    windows("rm", "owner/model")
    assert not old.parents[1].exists()


def test_a_repository_names_only_files_in_its_snapshot(windows, hub, folder):
    names = ["C:m.gguf", "m.gguf:x.gguf", "nul.gguf", "..\\m.gguf", ".. /m.gguf", "in./m.gguf"]
    hub.files.clear()
    hub.files |= dict.fromkeys([*names, "in/m.gguf"], b"weights")
    windows("pull", "owner/model")
    assert list(folder.rglob("*.gguf")) == [snapshot(folder, hub) / "in/m.gguf"]
    assert "owner/model:in/m" in windows("list").stdout


def test_rm_deletes_nothing_through_a_linked_folder(windows, hub, folder):
    """Wine shows a Unix link to a folder as a reparse point, but cannot say where it leads."""
    windows("pull", "owner/model")
    away = snapshot(folder, hub).rename(folder / "away")
    snapshot(folder, hub).symlink_to(away)
    files = sorted(away.iterdir())
    assert "link" in windows("rm", "owner/model", status=1).stderr
    assert sorted(away.iterdir()) == files


def test_schannel_checks_certificates(windows, hub, folder, tmp_path):
    """Without a file of certificates the check is the system's, and Wine makes none."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    tls, certificate = self_signed(folder, "rsa:2048")  # Schannel has no Ed25519.
    _, other = self_signed(tmp_path, "rsa:2048")
    secure = Hub(hub.files, tls)
    try:
        env = {"HF_ENDPOINT": secure.front.url, "SSL_CERT_DIR": folder, "SSL_CERT_FILE": other}
        assert "set SSL_CERT_FILE" in windows("pull", "owner/model", env=env, status=1).stderr
        windows("pull", "owner/model", env=env | {"SSL_CERT_FILE": certificate})
        weights = snapshot(folder, secure) / "model.safetensors"
        assert weights.read_bytes() == hub.files["model.safetensors"]
    finally:
        secure.close()
