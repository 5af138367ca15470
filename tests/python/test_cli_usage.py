"""Help, exit statuses, and what the program says about a wrong command line."""

import re
import shlex
import subprocess

import pytest

COMMANDS = ["run", "chat", "verify", "pull", "list", "convert", "info", "perplexity", "bench"]
COMMANDS += ["tokenize", "template", "grammar check", "grammar gbnf", "rm", "ps", "show"]
COMMANDS += ["selftest"]


def test_version(lockstep):
    assert re.fullmatch(r"lockstep \d+\.\d+\.\d+\n", lockstep("--version").stdout)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_is_listed_and_has_help(lockstep, command):
    *parents, name = command.split()
    assert re.search(rf"^ +{name} ", lockstep(*parents, "--help").stdout, re.MULTILINE)
    done = lockstep(*parents, name, "--help")
    assert f"lockstep {command} [OPTIONS]" in done.stdout
    assert done.stderr == ""
    assert lockstep("help", *parents, name).stdout == done.stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_flag(lockstep, fixtures, command):
    docs = fixtures.parents[1] / "docs"
    manual = "".join(page.read_text() for page in docs.glob("*.md"))
    help_text = lockstep(*command.split(), "--help").stdout
    flags = re.findall(r"^  (?:-\w,)*(--[\w-]+)", help_text, re.MULTILINE)
    assert flags
    assert [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", manual)] == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "a command is needed"),
        ("walk", "walk is not a command"),
        ("sevre", "did you mean serve?"),
        ("help conver", "did you mean convert?"),
        ("grammar chek", "did you mean grammar check?"),
        ("--verison", "did you mean --version?"),
        ("-m x run", "flags go after the command"),
        ("run --tmep 0 hi", "--tmep; did you mean --temp?"),
        ("run hi -temp 0", "did you mean --temp?"),
        ("run hi --top_k=1", "did you mean --top-k?"),
        ("run hi --max-tokens 1", "did you mean --n-predict?"),
        ("run hi -ngl=many", "--gpu-layers"),
        ("serve one two three", "unexpected arguments: two three"),
        ("batch --inptu x", "did you mean --input?"),
        ("list one two -- three", "unexpected arguments: one two three"),
        ("run one two -n 1 three", "unexpected arguments: two three"),
        ("chat one -m two", "twice"),
        ("rm", "NAME"),
        ("completions csh", "bash, zsh, fish"),
        ("grammar", "a command is needed"),
        ("run hi --no-such-flag", "--no-such-flag"),
        ("run hi -ngl many", "--gpu-layers"),
        ("run hi there", "there"),
        ("run hi -p again", "twice"),
        ("run", "give a prompt"),
        ("run hi --temp", "--temp"),
        ("run hi --temp warm", "warm"),
        ("run hi --temp 0,5", "0,5"),
        ("run hi --mirostat 3", "mirostat"),
        ("run hi -n 1.5", "1.5"),
        ("run hi -t -1", "-1"),
        ("run hi -c 99999999999", "99999999999"),
        ("run hi -b 0", "--batch-size"),
        ("run hi --quant Q9", "Q8_0"),
        ("run hi -ctk q5_0", "q5_0"),
        ("run hi --isa mmx", "mmx"),
        ("run hi --draft always", "always"),
        ("run hi --samplers top_k;top_z", "top_z"),
        ("run hi --raw --system-prompt x", "--system"),
        ("run hi --raw --prefill x", "--prefill"),
        ("run hi --tools [", "--tools"),
        ("run hi --chat-template-kwargs [1]", "object"),
        ("run hi --regex a --json-schema {}", "regex"),
        ("run hi --session-read-only", "--session"),
        ("run hi --session s --cache-ram 0", "prefix cache"),
        ("convert only-one", "DST"),
        ("perplexity", "--file"),
        ("bench --pp 8,,16", "--pp"),
        ("bench --pp 0 --tg 0", "nothing to time"),
        ("bench --draft auto", "off"),
        ("tokenize hi --jsonl", "--jsonl"),
        ("grammar check", "--jsonl"),
    ],
)
def test_wrong_usage_is_status_2_and_names_the_cause(lockstep, line, words):
    # Being offline with an empty cache shows that the mistake is found before any download.
    offline = {"HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": "/nonexistent"}
    done = lockstep(*shlex.split(line), status=2, env=offline)
    assert done.stdout == ""
    assert words in done.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run hi -m absent.gguf", "absent.gguf"),
        ("run -f absent.txt", "absent.txt"),
        ("run hi --runner cuda", "cuda"),
        ("run hi -c 2", "2"),
        ("run hi --grammar 'root ::= missing'", "missing"),
        ("run hi --infill-suffix x", "middle"),
        ("run hi --tool-choice pong", "pong"),
    ],
)
def test_a_failure_is_status_1_and_names_the_cause(lockstep, tiny, line, words):
    command, *rest = shlex.split(line)
    done = lockstep(command, "-m", tiny, *rest, status=1)
    assert done.stdout == ""
    assert done.stderr.startswith("error: ")
    assert words in done.stderr


@pytest.mark.parametrize("text", ["list", "- item", "[a,b]", "a=b", "-5", "", "'quoted'"])
def test_an_argument_arrives_as_typed(lockstep, tiny, text):
    [expected] = lockstep.jsonl("tokenize", "-m", tiny, rows=[{"text": text}])
    for arguments in [[text], ["-p", text], ["--", text]]:
        assert lockstep("tokenize", "-m", tiny, *arguments).stdout == (
            str(expected["ids"]).replace(" ", "") + "\n"
        )


def test_the_last_use_of_a_flag_wins(lockstep, tiny):
    result = lockstep.json("run", "hi", "-m", tiny, "-n", 9, "--ignore-eos", "--n-predict=2")
    assert len(result["tokens"]) == 2


def test_a_full_disk_is_a_failure(lockstep, tiny):
    with open("/dev/full", "w") as full:
        command = [lockstep.path, "tokenize", "-m", tiny, "hi"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert "standard output" in done.stderr
