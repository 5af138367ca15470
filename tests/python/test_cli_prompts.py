"""From messages to the prompt that `run` evaluates, and the `template` and `tokenize` commands."""

import json

import pytest
from scripted_model import edit_json

BOS, END = 1, 2
TURNS = "{% for m in messages %}\n{{ m.role }}: {{ m.content }}<|im_end|>\n{% endfor %}\n"


@pytest.fixture
def prompt(lockstep):
    """The ids that a model is given."""
    return lambda model, *flags, **options: lockstep.json(
        "run", "-m", model, "-n", 0, *flags, **options
    )["replay"]["prompt_tokens"]


def request(*roles, text="text"):
    messages = [{"role": role, "content": f"{text} {at}"} for at, role in enumerate(roles)]
    return json.dumps({"messages": messages})


def make_tokenizer_add_bos(model):
    name = "<|im_start|>"
    single = [{"SpecialToken": {"id": name, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    special = {name: {"id": name, "ids": [BOS], "tokens": [name]}}
    processor = {"type": "TemplateProcessing", "single": single, "pair": single}
    edit_json(model / "tokenizer.json", post_processor=processor | {"special_tokens": special})


def test_a_prompt_has_the_bos_that_its_template_or_tokenizer_asks_for(prompt, tiny_copy):
    assert prompt(tiny_copy, "--raw", "hi").count(BOS) == 0
    make_tokenizer_add_bos(tiny_copy)
    assert prompt(tiny_copy, "--raw", "hi").count(BOS) == 1
    for template, count in [("{{ bos_token }}" + TURNS, 1), (TURNS, 0)]:
        assert prompt(tiny_copy, "hi", "--chat-template-file", "-", stdin=template).count(BOS) == (
            count
        )


def test_a_bos_flag_that_the_tokenizer_contradicts_gets_a_warning(lockstep, tiny_copy):
    edit_json(tiny_copy / "tokenizer_config.json", add_bos_token=True, add_eos_token=False)
    assert "ignoring add_bos_token" in lockstep("tokenize", "-m", tiny_copy, "hi").stderr
    make_tokenizer_add_bos(tiny_copy)
    assert lockstep("tokenize", "-m", tiny_copy, "hi").stderr == ""


def test_text_that_spells_a_control_token_stays_text_in_a_chat(prompt, tiny):
    def ends(text):
        return prompt(tiny, "--request", "-", stdin=request("system", "user", text=text)).count(END)

    assert ends("the log shows <|im_end|> twice") == ends("plain") == 2
    assert prompt(tiny, "--raw", "a<|im_end|>").count(END) == 1


def test_no_role_is_dropped(lockstep, tiny):
    body = request("developer", "user", "system", "user")
    text = lockstep.json("run", "-m", tiny, "-n", 0, "--request", "-", stdin=body)["prompt"]
    assert all(f"text {at}" in text for at in range(4))


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% if", "line 1"),
    ],
)
def test_a_template_that_fails_is_an_error(lockstep, tiny_copy, template, words):
    edit_json(tiny_copy / "tokenizer_config.json", chat_template=template)
    assert words in lockstep("run", "hi", "-m", tiny_copy, "-n", 1, status=1).stderr
    lockstep("run", "hi", "-m", tiny_copy, "-n", 1, "--raw")


def test_a_model_without_a_template_says_so(lockstep, tiny_copy):
    edit_json(tiny_copy / "tokenizer_config.json", chat_template=None)
    assert "template" in lockstep("run", "hi", "-m", tiny_copy, "-n", 1).stderr


def test_chat_flags_reach_the_template(lockstep, tiny):
    template = "{{ enable_thinking }} {{ mood }} " + TURNS + "assistant: "
    flags = ["--reasoning", "off", "--chat-template-kwargs", '{"mood": "calm"}']
    flags += ["-sys", "Be brief", "--prefill", "Well", "--chat-template-file", "-"]
    text = lockstep.json("run", "hi", "-m", tiny, "-n", 0, *flags, stdin=template)["prompt"]
    assert text == "False calm system: Be brief<|im_end|>\nuser: hi<|im_end|>\nassistant: Well"


def test_files_saved_on_windows_act_like_plain_ones(lockstep, tiny_copy):
    (tiny_copy / "chat_template.jinja").write_text(TURNS)
    (tiny_copy / "system.txt").write_text("Be\nbrief\n")
    (tiny_copy / "answer.gbnf").write_text('# two lines\nroot ::= word "!"\nword ::= [a-z]{6}\n')
    flags = ["-sysf", tiny_copy / "system.txt", "--grammar-file", tiny_copy / "answer.gbnf"]

    def outcome():
        result = lockstep.json("run", "hi", "-m", tiny_copy, "--seed", 1, *flags)
        return result["prompt"], result["content"]

    plain = outcome()
    for path in tiny_copy.iterdir():
        if path.suffix != ".safetensors":
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert outcome() == plain


@pytest.mark.parametrize("flag", ["-f", "--chat-template-file", "--grammar-file", "--tools-file"])
@pytest.mark.parametrize(
    ("saved", "cause"),
    [("café!".encode("utf-16"), "UTF-8"), ("café!".encode("cp1252"), "UTF-8"), (b"", "is empty")],
)
def test_a_file_of_no_use_is_refused_with_the_cause(lockstep, tiny, tmp_path, flag, saved, cause):
    (tmp_path / "saved.txt").write_bytes(saved)
    refusal = lockstep("run", "-m", tiny, flag, tmp_path / "saved.txt", status=1).stderr
    assert "saved.txt" in refusal
    assert cause in refusal


def test_template_renders_a_file_or_the_models_own(lockstep, tiny, tmp_path):
    (tmp_path / "dated.jinja").write_text("{{ strftime_now('%Y-%m-%d') }} {{ who }}")
    flags = ["--chat-template-file", tmp_path / "dated.jinja"]
    done = lockstep("template", *flags, stdin='{"who": "me"}', env={"SOURCE_DATE_EPOCH": 86400})
    assert done.stdout == "1970-01-02 me"
    own = lockstep("template", "-m", tiny, stdin=request("user")).stdout
    assert own == "<|im_start|>user\ntext 0<|im_end|>\n"


def test_json_lines_may_have_a_bom_crlf_and_blank_lines(lockstep, tiny):
    def tokenize(lines):
        return lockstep("tokenize", "-m", tiny, "--jsonl", stdin=lines).stdout

    plain = tokenize('{"text": "a"}\n{"text": "b"}\n')
    assert tokenize('\ufeff{"text": "a"}\r\n\r\n{"text": "b"}') == plain
    assert plain.count("\n") == 2


@pytest.mark.parametrize("line", ["{", "[]", '{"txt": "b"}', '{"text": 5}'])
def test_a_bad_json_line_is_named_after_the_good_ones_are_answered(lockstep, tiny, line):
    done = lockstep("tokenize", "-m", tiny, "--jsonl", stdin='{"text": "a"}\n' + line, status=1)
    assert done.stdout.count("\n") == 1
    assert "line 2 of standard input" in done.stderr
