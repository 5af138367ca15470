"""`chat`, on a terminal and from a pipe."""

import json
import re

import pytest
from terminal import CTRL_C, CTRL_D, LEFT, UP, Terminal

STATISTICS = r"\[prompt: (\d+) tokens(?: \((\d+) cached\))?.*tokens/s.*\]"


def prompt_sizes(shown):
    return [int(size) for size, _ in re.findall(STATISTICS, shown)]


def say(terminal, keys):
    """Types an entry and returns the size of the prompt that it led to."""
    terminal.wait_for_line_editor()
    terminal.type(keys + "\r")
    return prompt_sizes(terminal.expect(STATISTICS))[0]


def command(terminal, name):
    terminal.wait_for_line_editor()
    terminal.type(name + "\r")
    terminal.expect(name)


def test_ctrl_c_stops_the_answer_and_not_the_program(lockstep, tiny):
    # Only letters, so that the output never looks like a prompt.
    endless = ["--ignore-eos", "-c", 128, "--context-shift", "--logit-bias", "z=50"]
    with Terminal(lockstep.path, "chat", "-m", tiny, *endless) as terminal:
        for _ in range(2):
            terminal.wait_for_line_editor()
            terminal.type("hi\r")
            terminal.expect("zzz")
            terminal.type(CTRL_C)
            terminal.expect(STATISTICS)
        terminal.wait_for_line_editor()
        terminal.type(CTRL_D)
        assert terminal.exit_status() == 0


def test_lines_can_be_edited_recalled_continued_and_abandoned(lockstep, scripted):
    with Terminal(lockstep.path, "chat", "-m", scripted("Yes.")) as terminal:
        empty = say(terminal, "q") - 1
        command(terminal, "/clear")
        assert say(terminal, "qñq" + LEFT + "\x7f") == empty + 2
        command(terminal, "/undo")
        assert say(terminal, UP + UP + "q") == empty + 3
        command(terminal, "/undo")
        terminal.wait_for_line_editor()
        terminal.type("never sent")
        terminal.expect("sent")
        terminal.type(CTRL_C)
        terminal.wait_for_line_editor()
        terminal.type("q\\\r")
        assert say(terminal, "q") == empty + 3
        command(terminal, "/exit")
        assert terminal.exit_status() == 0


def test_a_failed_turn_leaves_the_conversation_as_it_was(lockstep, scripted):
    with Terminal(lockstep.path, "chat", "-m", scripted("Yes."), "-c", 64) as terminal:
        first = say(terminal, "q")
        terminal.wait_for_line_editor()
        terminal.type("q" * 100 + "\r")
        terminal.expect("error: .*64")
        assert say(terminal, "/regen") == first


def test_a_models_escape_codes_do_not_reach_the_terminal(lockstep, scripted):
    with Terminal(lockstep.path, "run", "q", "-m", scripted("a\x1b]0;title\x07b")) as terminal:
        assert r"a\u001b]0;title\u0007b" in terminal.expect(STATISTICS)


def test_a_pipe_gets_a_line_for_each_answer(lockstep, scripted):
    done = lockstep("chat", "-m", scripted("Yes."), stdin="one\r\n\r\ntwo\r\n")
    assert done.stdout == "Yes.\nYes.\n"
    (first, _), (second, cached) = re.findall(STATISTICS, done.stderr)
    assert int(first) <= int(cached) < int(second)


def test_regen_gives_another_answer_under_one_seed(lockstep, tiny):
    flags = ["--regex", "[a-z]{12}", "--seed", 1]
    lines = "hi\n/regen\n/clear\nhi\n"
    first, again, repeated = lockstep("chat", "-m", tiny, *flags, stdin=lines).stdout.split()
    assert first == repeated != again


def test_a_tool_result_is_read_and_answered(lockstep, tiny):
    tools = json.dumps([{"type": "function", "function": {"name": "ping"}}])
    flags = ["--tools", tools, "--tool-choice", "ping", "-n", 80, "--seed", 1]
    done = lockstep("chat", "-m", tiny, *flags, stdin="hi\npong\n")
    assert json.loads(done.stdout.split("\n")[0])["function"]["name"] == "ping"
    assert len(prompt_sizes(done.stderr)) == 2


@pytest.mark.parametrize("lines", ["/undo\n", "q" * 100 + "\n"])
def test_a_failed_turn_ends_a_script(lockstep, tiny, lines):
    assert lockstep("chat", "-m", tiny, "-c", 64, stdin=lines, status=1).stdout == ""
