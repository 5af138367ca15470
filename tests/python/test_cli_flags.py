"""The flags that released command lines rely on, and how the files that they name are read."""

import json
import re

import pytest


def flag_names(help_text):
    """CLI11 lists a flag's names first, and those with one dash and several letters last."""
    listed = ",".join(re.findall(r"^  (-[\w,-]+)", help_text, re.MULTILINE))
    return {*listed.split(","), *re.findall(r"\(also (-[\w-]+)\)", help_text)}


def test_no_command_has_lost_a_flag(lockstep, fixtures):
    for line in (fixtures / "flag-names.txt").read_text().splitlines():
        command, names = line.split(": ")
        present = flag_names(lockstep(*command.split(), "--help").stdout)
        assert set(names.split()) - present == set(), command


def test_the_help_shows_the_librarys_defaults(lockstep):
    text = lockstep("serve", "--help").stdout
    for flag, default in [("--batch-size", 512), ("--cache-dir-size", 8192), ("--port", 8080)]:
        assert re.search(rf"{flag} \S+ .* Default: {default}$", text, re.MULTILINE), flag


@pytest.mark.parametrize("source", ["file", "stdin"])
def test_a_carriage_return_alone_is_text_in_a_prompt(lockstep, tiny, tmp_path, source):
    (path := tmp_path / "text").write_bytes(b"a\rb\r\nc")
    given = {"stdin": path.read_bytes()} if source == "stdin" else {}
    name = ["-m", tiny, "-f", "-" if given else path]
    expected = lockstep("tokenize", "-m", tiny, "a\rb\nc").stdout
    assert lockstep("tokenize", *name, **given).stdout == expected
    flags = ["-n", 1, "-sysf", path, "--cfg-negative-prompt-file", path]
    result = lockstep.json("run", *name, *flags, "--banned-string-file", path, **given)
    assert result["prompt"].count("a\rb\nc") == 2
    assert result["generation_settings"]["cfg_negative_prompt"] == "a\rb\nc"
    # In a list of lines it ends one.
    assert result["generation_settings"]["banned_strings"] == ["a", "b", "c"]


def test_grammar_check_takes_the_limits_that_generation_has(lockstep, tiny):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    rows = [{"schema": schema, "texts": [json.dumps({"n": 12345}), json.dumps({"other": 1})]}]

    def accepted(*flags):
        return lockstep.jsonl("grammar", "check", "-m", tiny, *flags, rows=rows)[0]["accepted"]

    assert accepted() == [True, True]
    assert accepted("--json-max-digits", 4) == [False, True]
    assert accepted("--as-generated") == [True, False]
    assert accepted("--as-generated", "--json-additional-properties") == [True, True]
