"""Lark grammars: against llguidance on generated grammars, and through each front end."""

import json
import random
import re

import pytest
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

import lockstep as package

LETTERS = "abc, \n"
END = 256
RUST_ATOMS = r"""
    a K é É 1 - \. \/ \x41 \u00e9 \u{3a9} \t \d \D \w \W \s \S . \pL \p{Lu} \PL \p{Nd}
    [^aé] []a] [a-] [-1] [a-z&&[^k]] [\w--\d] [a-k~~k-z] [a[1é]] [[:upper:]] [[:^alpha:]1]
    [^[:punct:]\s] (?-u:\w) (?-u:\d) (?P<name>a) (?i) a+? [\u0660-\u0669_]
    \p{Greek} \P{Han} \p{sc:Latin} \P{gc=Ll} \p{Uppercase_Letter} \p{Alphabetic} s [^s] \u03c3
"""


class Bytes:
    """A vocabulary of single bytes, in the form that llguidance reads."""

    tokens = (*(bytes([byte]) for byte in range(END)), b"<end>")
    special_token_ids = (END,)
    bos_token_id = None
    eos_token_id = END

    def __call__(self, text):
        return list(text)


class Reference:
    """What llguidance makes of one grammar."""

    vocabulary = LLTokenizer(TokenizerWrapper(Bytes()))

    def __init__(self, grammar):
        self.start = LLMatcher(self.vocabulary, grammar, log_level=0)

    def accepts(self, text):
        matcher = self.start.deep_copy()
        return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()

    def walk(self, rng, letters):
        """A text that the grammar can start with, and often a whole one."""
        matcher, text = self.start.deep_copy(), ""
        while len(text) < 14 and not (matcher.is_accepting() and rng.random() < 0.25):
            spelled = {letter: list(letter.encode()) for letter in letters}
            allowed = [x for x, ids in spelled.items() if matcher.validate_tokens(ids) == len(ids)]
            if not allowed:
                break
            text += rng.choice(allowed)
            matcher.consume_tokens(spelled[text[-1]])
        return text

    def texts(self, rng, letters):
        walks = [self.walk(rng, letters) for _ in range(12)]
        edited = []
        for text in walks:
            at = rng.randint(0, len(text))
            edited.append(text[:at] + rng.choice(["", *letters]) + text[at + rng.randint(0, 1) :])
        noise = ["".join(rng.choices(letters, k=rng.randint(0, 4))) for _ in range(6)]
        return sorted({*walks, *edited, *noise})


def random_regex(rng, atoms, depth=2):
    def part():
        if depth and rng.random() < 0.25:
            opening = rng.choice(["(", "(?:", "(?i:", "(?s:", "(?-i:", "(?x: "])
            atom = f"{opening}{random_regex(rng, atoms, depth - 1)})"
        else:
            atom = rng.choice(atoms)
        return atom + rng.choice(["", "", "", "", "*", "+", "+", "?", "{2}", "{1,2}", "{2,}"])

    options = ["".join(part() for _ in range(rng.randint(1, 2))) for _ in range(rng.randint(1, 2))]
    return "|".join(options)


def random_grammar(rng):
    """Its terminals overlap, so that greedy lexing matters."""
    terminals = [f"T{index}" for index in range(rng.randint(0, 3))]
    rules = ["start", *(f"r{index}" for index in range(rng.randint(0, 3)))]

    def string():
        return json.dumps("".join(rng.choices(LETTERS, k=rng.randint(1, 2))))

    def literal():
        atoms = ["a", "b", "c", ",", r"\n", "[ab]", "[b-c ]", "[^a]", ".", r"\s", r"\w"]
        regex = f"/{random_regex(rng, atoms, 1)}/{rng.choice(['', '', 's', 'i'])}"
        chunks = json.dumps({"substring_chunks": ["a", "b,", "ab", " "]})
        others = ['"a".."b"', '"aB"i', "WS", "WORD", f"%regex {chunks}"]
        return rng.choice([string(), string(), string(), regex, regex, rng.choice(others)])

    def sequence(names, depth):
        def part():
            atom = rng.choice(names) if names and rng.random() < 0.4 else literal()
            if depth and rng.random() < 0.2:
                atom = rng.choice(["({})", "[{}]"]).format(choice(names, depth - 1))
            return atom + rng.choice([""] * 8 + ["*", "+", "?", "~2", "~1 .. 2", "{,2}", "{2,}"])

        return " ".join(part() for _ in range(rng.randint(1, 3)))

    def choice(names, depth):
        return " | ".join(sequence(names, depth) for _ in range(rng.randint(1, 2)))

    lines = ["%import common (WS, WORD)"]
    for index, name in enumerate(terminals):
        body = choice(terminals[index + 1 :], 1)
        if rng.random() < 0.25:
            without = f"/[a-c ]+/ & ~(/(?s:.*)/ {string()} /[a,]/)"
            body = f"{without} | ({body}) & ~{string()} | {string()}"
        lines.append(f"{name}: {body}")
    if rng.random() < 0.3:
        body, end = rng.choice(["/.*/", "/[abc]+/", "/(.|\\n)*/"]), string()
        lines.append(rng.choice([f"head[lazy]: {body} {end}", f"head[suffix={end}]: {body}"]))
        terminals.append("head")
    for index, name in enumerate(rules):
        # The first option leads only to later rules, so that each rule can be completed.
        lines.append(f"{name}: {sequence(rules[index + 1 :] + terminals, 1)}")
        lines += [f"  | {sequence(rules + terminals, 1)}" for _ in range(rng.randint(0, 2))]
    if rng.random() < 0.4:
        lines.append("%ignore " + rng.choice(['" "', "WS", "/ {1,2}/", '/,[^\\n]*/ "\\n"']))
        options = {name: rng.random() < 0.3 for name in ["ignore_once", "allow_initial_skip"]}
        lines.append(f"%llguidance {json.dumps(options)}")
    return "\n".join(lines), LETTERS


def random_regex_grammar(rng):
    """One regex, with the syntax that only Rust's dialect has."""
    atoms = RUST_ATOMS.split()
    regex = re.sub(r"\(\?i\)[*+?{},\d]*", "(?i)a", random_regex(rng, atoms))
    numbers = iter(range(100))
    regex = re.sub("<name>", lambda _: f"<n{next(numbers)}>", regex)
    regex = rng.choice(["{}", "{}", "^(?:{})$"]).format(regex)
    letters = "aAkKéÉΩ語1٣_-./] \t\n\u00a0\u212a\u017f\u03c2"
    return f"start: /{regex}/{rng.choice(['', '', 'i', 's', 'x'])}", letters


@pytest.mark.parametrize("generate", [random_grammar, random_regex_grammar])
def test_generated_grammars_mean_what_they_do_in_llguidance(lockstep, tiny, pytestconfig, generate):
    rows, expected = [], []
    for seed in range(pytestconfig.getoption("--lark-seeds")):
        rng = random.Random(seed)
        grammar, letters = generate(rng)
        reference = Reference(grammar)
        assert not reference.start.is_error(), reference.start.get_error()
        texts = reference.texts(rng, letters)
        rows.append({"grammar": grammar, "texts": texts})
        expected.append([reference.accepts(text) for text in texts])
    answers = lockstep.jsonl("grammar", "check", "-m", tiny, rows=rows, timeout=3600)
    differences = [
        (row["grammar"], answer["error"], text, valid)
        for row, answer, verdicts in zip(rows, answers, expected, strict=True)
        for text, accepted, valid in zip(row["texts"], answer["accepted"], verdicts, strict=True)
        if accepted != valid or answer["error"]
    ]
    valid, total = sum(map(sum, expected)), sum(map(len, expected))
    print(f"{len(rows)} grammars, {total} texts, {valid} valid, {len(differences)} differences")
    assert differences == []
    assert 0.2 < valid / total < 0.8


GRAMMAR = '%llguidance {}\nstart: "n=" DIGIT~3 END\nEND: ";" | "!"\n%import common.DIGIT\n'


def test_each_front_end_takes_lark(lockstep, tiny, tiny_server, tmp_path):
    saved = tmp_path / "grammar.lark"
    saved.write_bytes(b"\xef\xbb\xbf" + GRAMMAR.replace("\n", "\r\n\r\n").encode())
    flags = ["run", "-m", tiny, "--raw", "-p", "a", "--seed", 5]
    text = lockstep.json(*flags, "--grammar", GRAMMAR)["content"]
    assert re.fullmatch(r"n=[0-9]{3}[;!]", text)
    assert lockstep.json(*flags, "--grammar-file", saved)["content"] == text
    unmarked = GRAMMAR.removeprefix("%llguidance {}")
    body = {"prompt": "a", "seed": 5, "grammar": unmarked, "return_tokens": True}
    result = tiny_server.post("/completion", **body)
    assert result["content"] == text
    with package.Engine(tiny, threads=1) as engine:
        assert engine.generate("a", seed=5, grammar=GRAMMAR).result().content == text
        assert engine.verify(result)
        # After a prefill, it starts at the output, as GBNF does.
        messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "n=1"}]
        lark, gbnf = (
            engine.chat(messages, grammar=grammar, seed=5).result().content
            for grammar in (GRAMMAR, 'root ::= "n=" [0-9]{3} [;!]')
        )
        assert lark == gbnf
        assert re.fullmatch(r"n=[0-9]{3}[;!]", lark)
        # Beside tools, it is a part of the reply's grammar.
        tools = [{"type": "function", "function": {"name": "look"}}]
        options = {"grammar": GRAMMAR, "seed": 5, "logit_bias": [["<", -100]]}
        beside = engine.chat(messages[:1], tools=tools, **options).result().content
        assert re.fullmatch(r"\s*n=[0-9]{3}[;!]", beside)
