"""What `convert` may replace, and what it leaves when it is stopped."""

import os
import resource
import shutil
import subprocess

import pytest


def is_gguf(path):
    return path.read_bytes().startswith(b"GGUF")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("before", [b"", b"GGUF\3\0\0\0 of another model"])
def test_a_gguf_file_or_an_empty_one_is_replaced(lockstep, tiny, tmp_path, before):
    out = tmp_path / "model"
    out.write_bytes(before)
    out.chmod(0o600)
    lockstep("convert", tiny, out)
    lockstep("info", "-m", out)
    assert out.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("before", [b"notes", b"GG", b"gguf", b"GGUF", b"GGUF is a format\n"])
def test_another_file_is_replaced_only_by_force(lockstep, tiny, tmp_path, before):
    out = tmp_path / "named like a.gguf"
    out.write_bytes(before)
    message = lockstep("convert", tiny, out, status=1).stderr
    assert str(out) in message
    assert "--force" in message
    assert contents(tmp_path) == {out: before}
    lockstep("convert", tiny, out, "--force")
    assert is_gguf(out)


def test_a_named_pipe_is_replaced_only_by_force(lockstep, tiny, tmp_path):
    out = tmp_path / "pipe"
    os.mkfifo(out)
    assert "--force" in lockstep("convert", tiny, out, status=1, timeout=60).stderr
    assert out.is_fifo()
    lockstep("convert", tiny, out, "--force", timeout=60)
    assert is_gguf(out)


def test_a_folder_or_a_terminal_is_never_replaced(lockstep, tiny, tmp_path):
    assert "is a folder" in lockstep("convert", tiny, tmp_path, "--force", status=1).stderr
    ends = os.openpty()
    terminal = os.ttyname(ends[1])
    assert "is a device" in lockstep("convert", tiny, terminal, "--force", status=1).stderr
    for end in ends:
        os.close(end)


def test_a_link_is_written_through(lockstep, tiny, tmp_path):
    link, target = tmp_path / "link.gguf", tmp_path / "disk/target"
    target.parent.mkdir()
    link.symlink_to("disk/target")
    for _ in ["dangling", "to a GGUF file"]:
        lockstep("convert", tiny, link)
        assert link.is_symlink()
        assert is_gguf(target)
    target.write_text("notes")
    lockstep("convert", tiny, link, status=1)
    assert target.read_text() == "notes"


def test_no_file_of_the_source_is_replaced_even_by_force(lockstep, fixtures, tmp_path):
    source = shutil.copytree(fixtures / "embedders/bert", tmp_path / "source")
    # The Hugging Face cache keeps each file as a link to a blob.
    blob = (source / "tokenizer.json").rename(tmp_path / "blob")
    (source / "tokenizer.json").symlink_to(blob)
    before = contents(tmp_path)
    assert source / "1_Pooling/config.json" in before
    for file in before:
        lockstep("convert", source, file, status=1)
        assert "being converted" in lockstep("convert", source, file, "--force", status=1).stderr
    assert contents(tmp_path) == before
    for _ in ["new", "again"]:
        lockstep("convert", source, source / "model.gguf")


@pytest.mark.parametrize("name", ["notes", "absent/out.gguf", "."])
def test_the_destination_is_refused_before_the_source_is_sought(lockstep, tmp_path, name):
    (tmp_path / "notes").write_text("notes")
    offline = {"HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": tmp_path / "hub"}
    message = lockstep("convert", "owner/model", tmp_path / name, env=offline, status=1).stderr
    assert str(tmp_path / name) in message
    assert "owner/model" not in message


def test_a_limit_on_file_size_is_an_error_that_leaves_nothing(lockstep, tiny, tmp_path):
    done = subprocess.run(
        [lockstep.path, "convert", tiny, tmp_path / "out.gguf"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000)),
        capture_output=True,
    )
    assert done.returncode == 1
    assert b"File too large" in done.stderr
    assert list(tmp_path.iterdir()) == []
