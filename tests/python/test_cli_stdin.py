"""Standard input beside an argument: `run` joins them, and no command drops text in silence."""

import contextlib
import json
import os
import shlex
import signal
import subprocess

import pytest
from terminal import PATIENCE_SECONDS, Terminal


@pytest.fixture
def prompt(lockstep, tiny):
    """The text that the model is given."""
    return lambda *flags, **options: lockstep.json("run", "-m", tiny, "-n", 0, *flags, **options)[
        "prompt"
    ]


@pytest.fixture
def start(lockstep, tiny):
    """Starts `run` with an open pipe for its standard input."""
    with contextlib.ExitStack() as stack:

        def run(*flags):
            command = map(str, [lockstep.path, "run", "-m", tiny, *flags])
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            process = stack.enter_context(subprocess.Popen(list(command), **pipes))
            stack.callback(process.kill)
            return process

        yield run


@pytest.fixture
def shell(lockstep, tiny):
    """Runs a line of shell, in which $RUN prints the result of a prompt."""
    script = f'run() {{ "{lockstep.path}" run -m "{tiny}" -n 0 --json "$@"; }}; RUN=run; '
    return lambda line: (
        subprocess.run(
            ["bash", "-c", script + line],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=PATIENCE_SECONDS,
        ).stdout
    )


def test_the_pipe_the_file_and_the_argument_are_joined_in_that_order(prompt, tmp_path):
    notes = tmp_path / "notes"
    notes.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    assert prompt("Why?", stdin="text\n") == prompt("text\n\nWhy?")
    assert prompt("-p", "Why?", "-f", notes) == prompt("one\ntwo\n\nWhy?")
    assert prompt("-f", notes, stdin="text") == prompt("text\n\none\ntwo")
    assert prompt("-f", notes, "Why?", stdin="text\r\n") == prompt("text\n\none\ntwo\n\nWhy?")
    assert prompt("-f", "-", "Why?", stdin="text\n") == prompt("text\n\nWhy?")
    assert prompt("Why?", stdin="\n") == prompt("Why?")


def test_a_raw_prompt_has_its_parts_as_they_are(prompt):
    assert prompt("--raw", "c", stdin="a\nb") == "a\nbc"
    assert prompt("--raw", "c\n", stdin="a\n") == "a\nc\n"


def test_piped_text_that_is_not_utf8_is_an_error(lockstep, tiny):
    assert "UTF-8" in lockstep("run", "-m", tiny, "Why?", stdin=b"\xff", status=1).stderr


def test_every_kind_of_standard_input(prompt, shell, tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("text\n")
    for line, expected in [
        (f"$RUN Why? < {notes}", ["text\n\nWhy?"]),
        (f"$RUN Why? -f /dev/stdin < {notes}", ["text\n\nWhy?"]),
        (f"$RUN Why? -sysf /dev/stdin < {notes}", ["Why?", "-sys", "text"]),
        ("(sleep 2; echo text) | $RUN Why?", ["text\n\nWhy?"]),
        ("$RUN Why? <&-", ["Why?"]),
        ("$RUN Why? 0>/dev/null", ["Why?"]),  # as under nohup
    ]:
        assert json.loads(shell(line))["prompt"] == prompt(*expected), line


def test_a_pipe_that_stays_silent_is_given_up_with_a_warning(prompt, start):
    process = start("Why?", "-n", 0, "--json")
    assert process.wait(PATIENCE_SECONDS) == 0
    result = json.load(process.stdout)
    assert result["prompt"] == prompt("Why?")
    (warning,) = result["warnings"]
    assert "sent nothing" in warning and warning in process.stderr.read().decode()


def test_text_that_comes_after_the_answer_has_begun_is_an_error(start):
    process = start("Why?", "-n", -1, "--ignore-eos", "--context-shift", "-c", 64)
    assert process.stdout.read(1)
    os.write(process.stdin.fileno(), b"late\n")
    process.send_signal(signal.SIGINT)
    assert b"after the answer had begun" in process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert process.returncode == 1


def test_a_pipeline_that_a_person_typed_is_waited_for(lockstep, tiny, tmp_path):
    os.mkfifo(slow := tmp_path / "slow")
    run = shlex.join(map(str, [lockstep.path, "run", "-m", tiny, "-n", 0, "--json", "Why?"]))
    with Terminal("bash", "--norc", "+o", "history") as terminal:
        terminal.type(f"cat {slow} | {run}\n")
        terminal.expect("Waiting for standard input")
        slow.write_text("text\n")
        terminal.expect(r"text\\n\\nWhy\?")


def test_commands_that_do_not_join_say_that_they_left_the_text(lockstep, tiny, fixtures, tmp_path):
    def beside_a_pipe(command):
        """They do not wait for the text, so it must be in the pipe before they start."""
        source, sink = os.pipe()
        os.write(sink, b"text")
        os.close(sink)
        with open(source) as pipe:
            words = [lockstep.path, *map(str, command)]
            return subprocess.run(words, stdin=pipe, capture_output=True, check=True).stderr

    request = tmp_path / "request.json"
    request.write_text('{"prompt": "a", "n_predict": 1}')
    for command in [
        ["run", "-m", tiny, "--request", request],
        ["tokenize", "-m", tiny, "a"],
        ["embed", "-m", fixtures / "embedders/bert", "a"],
        ["rerank", "-m", fixtures / "embedders/bert-classifier", "a", "b"],
    ]:
        assert b"was not read" in beside_a_pipe(command), command
        assert "was not read" not in lockstep(*command).stderr, command
    assert lockstep("tokenize", "-m", tiny, stdin="text").stderr == ""


def test_a_result_has_the_warnings_about_its_request(lockstep, tiny):
    request = json.dumps({"prompt": "a", "n_predict": 1, "colour": "red"})
    (warning,) = lockstep.json("run", "-m", tiny, "--request", "-", stdin=request)["warnings"]
    assert "colour" in warning
    assert "warnings" not in lockstep.json("run", "-m", tiny, "-n", 1, "a")


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_lines_may_have_any_end(lockstep, tiny, end):
    def both(*command, lines):
        outputs = [lockstep(*command, stdin=e.join(lines) + e).stdout for e in ("\n", end)]
        assert outputs[0] == outputs[1] != ""

    both("tokenize", "-m", tiny, "--jsonl", lines=['{"text": "a"}', "", '{"text": "b"}'])
    both("chat", "-m", tiny, "-n", 4, "--seed", 1, lines=["one\\", "two", "three"])
