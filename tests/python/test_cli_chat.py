"""`chat`, on a terminal and from a pipe."""

import json
import re
import shutil
import signal
import subprocess

import pytest
from terminal import CTRL_C, CTRL_D, LEFT, UP, Terminal, pasted

STATISTICS = r"\[prompt: (\d+) tokens(?: \((\d+) cached\))?.*tokens/s.*\]"


def prompt_sizes(shown):
    return [int(size) for size, _ in re.findall(STATISTICS, shown)]


def say(terminal, keys):
    """Types an entry and returns the size of the prompt that it led to."""
    terminal.wait_for_line_editor()
    terminal.type(keys + "\r")
    return prompt_sizes(terminal.expect(STATISTICS))[0]


def command(terminal, name, reply=None):
    terminal.wait_for_line_editor()
    terminal.type(name + "\r")
    terminal.expect(reply or name)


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
        terminal.discard_line()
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


@pytest.mark.parametrize("lines", ["/undo\n", "/unknown\n", "q" * 100 + "\n"])
def test_a_failed_turn_ends_a_script(lockstep, tiny, lines):
    assert lockstep("chat", "-m", tiny, "-c", 64, stdin=lines, status=1).stdout == ""


def saved_messages(path):
    return [message["content"] for message in json.loads(path.read_text())["messages"]]


def test_a_pasted_block_is_one_message(lockstep, scripted, tmp_path):
    with Terminal(lockstep.path, "chat", scripted("Yes."), "-c", 512) as terminal:
        assert "\x1b[?2004h" in terminal.expect("2004h")
        say(terminal, "see " + pasted("a\r\n\r\n\tñ \\\rb\r") + "?")
        say(terminal, pasted("/bye\r/clear\r"))
        say(terminal, pasted("C:\\"))
        say(terminal, "/etc/hosts is what?")
        command(terminal, "/system " + pasted("s\rt"), "is set")
        command(terminal, f"/save {tmp_path}/chat", "Saved")
        command(terminal, "/bye", "2004l")
        assert terminal.exit_status() == 0
    sent = ["see a\n\n\tñ \\\nb\n?", "/bye\n/clear", "C:\\", "/etc/hosts is what?"]
    assert saved_messages(tmp_path / "chat")[::2] == sent
    assert json.loads((tmp_path / "chat").read_text())["system_prompt"] == "s\nt"


def test_typed_text_is_whole_on_a_system_without_locales(lockstep, scripted, tmp_path):
    stub = tmp_path / "no_locale.so"
    source = b"char* setlocale(int category, const char* name) { return 0; }"
    subprocess.run(["cc", "-shared", "-w", "-xc", "-", "-o", stub], input=source, check=True)
    chat = ["env", f"LD_PRELOAD={stub}", lockstep.path, "chat", scripted("Yes."), "-c", 512]
    with Terminal(*chat) as terminal:
        say(terminal, "ñ моделі ж\x7f🦙 " + pasted("é\r模型"))
        terminal.wait_for_line_editor()
        terminal.type("discarded")
        terminal.expect("discarded")
        terminal.discard_line()
        say(terminal, UP)
        command(terminal, f"/save {tmp_path}/чат", "Saved")
    assert saved_messages(tmp_path / "чат")[::2] == ["ñ моделі 🦙 é\n模型"] * 2


def test_a_long_line_that_is_pasted_during_an_answer_is_whole(lockstep, tiny, tmp_path):
    endless = ["--ignore-eos", "-c", 128, "--context-shift", "--logit-bias", "z=50"]
    block = "x" * 4200 + "\nend"
    with Terminal(lockstep.path, "chat", tiny, *endless) as terminal:
        terminal.wait_for_line_editor()
        terminal.type("hi\r")
        terminal.expect("zzz")
        terminal.type("/system " + pasted(block) + f"\r/save {tmp_path}/chat\r")
        # The key Ctrl-C would also discard what has been typed.
        terminal.process.send_signal(signal.SIGINT)
        terminal.expect("Saved")
    assert json.loads((tmp_path / "chat").read_text())["system_prompt"] == block


def test_history_lasts_in_a_private_and_bounded_file(lockstep, scripted, fixtures, tmp_path):
    chat = [lockstep.path, "chat", scripted("Yes.")]
    history = tmp_path / "lockstep/history"
    with Terminal(*chat, state=tmp_path) as terminal:
        first = say(terminal, "qq\\\rqñq")
        command(terminal, "/help", "/bye")
    assert history.read_bytes() == (fixtures / "chat/history-v1.txt").read_bytes()
    assert history.stat().st_mode & 0o077 == history.parent.stat().st_mode & 0o077 == 0

    header, *entries = history.read_text().splitlines()
    history.write_text("\r\n".join([header, *['"old"'] * 1000, *entries]))
    with Terminal(*chat, state=tmp_path) as terminal:
        assert say(terminal, UP + UP) == first
    kept = history.read_text()
    assert kept.splitlines()[-3:] == [*entries, entries[0]] and kept.count("\n") == 1001

    with Terminal(*chat, "--no-history", state=tmp_path) as terminal:
        assert say(terminal, UP + "q") < first
    lockstep(*chat[1:], stdin="piped\n", env={"XDG_STATE_HOME": tmp_path})
    assert history.read_text() == kept
    history.write_text("lockstep history 2\n")
    with Terminal(*chat, state=tmp_path) as terminal:
        terminal.expect("warning: .*history is not kept")
        say(terminal, "q")
    assert history.read_text() == "lockstep history 2\n"


def test_a_saved_conversation_goes_on_as_the_unbroken_one(lockstep, tiny, tmp_path):
    (tmp_path / "a b.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    start = "/system Be brief.\n/set parameter num_predict 9\n/set regex [a-z]+\n/set seed=3\n"
    start += f"/set temp 0\n/set temp default\n/read '{tmp_path}/a b.txt'\nhi\n/save ~/chat\n"
    home = {"HOME": tmp_path}
    first, second = lockstep("chat", tiny, stdin=start + "more\n", env=home).stdout.split()
    assert saved_messages(tmp_path / "chat") == ["one\ntwo\n\nhi", first]
    flags = ["-sys", "Be brief.", "-n", 9, "--regex", "[a-z]+", "--seed", 3]
    assert lockstep("run", tiny, "one\ntwo\n\nhi", *flags).stdout == first
    again = lockstep("chat", tiny, stdin="/load ~/chat\nmore\n/save ~/chat\n", env=home)
    assert again.stdout.split() == [second] and len(saved_messages(tmp_path / "chat")) == 4


def test_a_conversation_of_each_version_loads_whole(lockstep, tiny, fixtures, tmp_path):
    released = fixtures / "chat/conversation-v1.json"
    (tmp_path / "in").write_bytes(b"\xef\xbb\xbf" + released.read_bytes().replace(b"\n", b"\r\n"))
    lockstep("chat", tiny, stdin=f"/load {tmp_path}/in\n/save {tmp_path}/out\n")
    expected = json.loads(released.read_text()) | {"model": str(tiny)}
    assert json.loads((tmp_path / "out").read_text()) == expected


def test_a_failed_command_loses_nothing(lockstep, scripted, tmp_path):
    notes, newer = tmp_path / "notes.json", tmp_path / "newer"
    notes.write_text("{}")
    newer.write_text('{"format": "lockstep-chat", "version": 2}')
    (tmp_path / "wide").write_text("hi", "utf-16-le")
    other = scripted("Other.")
    (shutil.copytree(other, tmp_path / "broken") / "tokenizer.json").write_text("{")
    failures = [
        ("/sav x", "did you mean /save"),
        ("/nothing", "/help lists"),
        ("/bye.", "did you mean /bye"),
        ("/назад", "/help lists"),
        ("/clear all", "takes nothing"),
        ("/load", "needs a file"),
        (f"/save {notes}", "not a saved conversation"),
        (f"/save {newer}", "version 2"),
        (f"/save {tmp_path}", "not a saved conversation"),
        (f"/load {notes}", "not a saved conversation"),
        (f"/read {tmp_path}/absent", "absent"),
        (f"/read {tmp_path}/wide", "UTF-8"),
        ("/set temprature 1", "did you mean temperature"),
        ("/set top_p warm", "warm"),
        ("/set n_choices 2", "one answer"),
        (f"/model {tmp_path}/absent.gguf", "absent.gguf"),
        (f"/model {tmp_path}/broken", "tokenizer.json"),
        ("q" * 300, "256"),
    ]
    with Terminal(lockstep.path, "chat", scripted("Yes."), "-c", 256) as terminal:
        say(terminal, "q")
        command(terminal, f"/read {notes}", "goes before")
        for entry, cause in failures:
            command(terminal, entry, f"error: .*{cause}")
        say(terminal, "r")
        command(terminal, f"/model {other}", "with a context")
        say(terminal, "s")
        command(terminal, f"/save {tmp_path}/chat", "Saved")
    assert saved_messages(tmp_path / "chat") == ["q", "Yes.", "{}\n\nr", "Yes.", "s", "Other."]
    assert notes.read_text() == "{}"
