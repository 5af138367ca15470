"""Schemas, grammars and patterns through the program, judged by the jsonschema package and `re`."""

import gzip
import json
import random
import re
import unicodedata
from itertools import permutations, product

import jsonschema
import pytest
import regex
from http_server import Server

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 20},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "born": {"type": "string", "format": "date"},
        "tags": {"type": "array", "items": {"enum": ["cook", "sailor"]}, "uniqueItems": True},
        "pet": {"oneOf": [{"type": "null"}, {"$ref": "#/$defs/code"}]},
    },
    "required": ["name", "age", "born", "tags", "pet"],
    "additionalProperties": False,
    "$defs": {"code": {"type": "string", "pattern": "^[A-Z]{2}-\\d{3}$"}},
}


def validator(schema):
    kind = jsonschema.validators.validator_for(schema)
    return kind(schema, format_checker=kind.FORMAT_CHECKER)


def check(lockstep, model, rows):
    return lockstep.jsonl("grammar", "check", "-m", model, rows=rows)


@pytest.fixture(scope="module")
def cases(shared_data):
    with gzip.open(shared_data("schemas.jsonl.gz"), "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def test_real_schemas_pass_and_accept_nothing_invalid(lockstep, shared_data, cases):
    rows = [
        {
            "schema": case["schema"],
            "texts": [json.dumps(test["data"], ensure_ascii=False) for test in case["tests"]],
        }
        for case in cases
    ]
    passing = compiled = 0
    for case, answer in zip(
        cases, check(lockstep, shared_data("vocab/gpt-2.gguf"), rows), strict=True
    ):
        valid = [test["valid"] for test in case["tests"]]
        assert all(v or not a for v, a in zip(valid, answer["accepted"], strict=True)), case["name"]
        passing += answer["error"] is None and answer["accepted"] == valid
        compiled += answer["error"] is None
    assert passing >= 0.95 * len(cases)
    assert compiled >= 1110


def random_walk(lockstep, model, schema, seed):
    """At such a temperature every allowed token is as likely, but for those that end a value."""
    flags = ["--json-schema", json.dumps(schema), "--seed", seed, "-n", 1500, "--draft", "off"]
    flags += ["--temp", 100, "--top-k", 0, "--top-p", 1, "--min-p", 0, "--json-max-whitespace", 1]
    for mark, bias in {'"': 350, "}": 150, "]": 150, ",": 150}.items():
        flags += ["--logit-bias", f"{mark}={bias}"]
    return lockstep.json("run", "-m", model, "-t", 1, "--raw", "a", *flags)


def test_random_walks_through_real_schemas_validate(lockstep, tiny, cases):
    schemas = [case["schema"] for case in cases[::20]]
    answers = check(lockstep, tiny, [{"schema": schema, "texts": []} for schema in schemas])
    finished = 0
    for seed, (schema, answer) in enumerate(zip(schemas, answers, strict=True)):
        if answer["error"] is not None:
            continue
        result = random_walk(lockstep, tiny, schema, seed)  # A dead end would fail the run.
        if result["stop_type"] == "eos":
            validator(schema).validate(json.loads(result["content"]))
            finished += 1
    assert finished >= 0.8 * len(schemas)


UNEVALUATED = ["unevaluatedProperties", "unevaluatedItems"]
KEYS = ["a", "b", "ab"]
SCALARS = [None, True, 0, 1, 2, -3, 1.5, 2.0, 10, "", "a", "ab", "b1", "é\n"]


def random_value(rng, depth=2):
    kind = rng.randrange(4) if depth else 0
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 3:
        return {key: random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}
    return rng.choice(SCALARS)


def random_schema(rng, depth=3, more=None):
    """`more` has further keywords, each with a function that makes its value."""

    def inner():
        return random_schema(rng, depth - 1, more) if rng.randrange(8) else rng.random() < 0.5

    def several():
        return [inner() for _ in range(rng.randint(1, 3))]

    def keys():
        return rng.sample(KEYS, rng.randint(1, 2))

    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    makers = {
        "type": lambda: rng.sample(types, rng.randint(1, 3)),
        "enum": lambda: [random_value(rng, 1) for _ in range(4)],
        "multipleOf": lambda: rng.choice([2, 0.5, 5]),
        "pattern": lambda: rng.choice(["^a", "b$", "[0-9]", "^[ab]*$"]),
        "required": keys,
        "dependentRequired": lambda: {rng.choice(KEYS): keys()},
    }
    for name in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]:
        makers[name] = lambda: rng.choice([-3, 0, 1, 1.5, 10])
    for name in ["Length", "Items", "Properties"]:
        makers["min" + name] = makers["max" + name] = lambda: rng.randrange(3)
    if depth:
        makers |= dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], several)
        for name in ["not", "if", "then", "else", "items", "contains", "additionalProperties"]:
            makers[name] = inner
        makers |= dict.fromkeys(["propertyNames", *UNEVALUATED], inner)
        makers["properties"] = lambda: {key: inner() for key in keys()}
        makers["patternProperties"] = lambda: {rng.choice(["^a", "b"]): inner()}
        makers["dependentSchemas"] = lambda: {rng.choice(KEYS): inner()}
    makers |= more or {}
    names = rng.sample(list(makers), rng.randint(1, 3))
    if more and rng.random() < 0.5:
        names.append(rng.choice(list(more)))
    if "contains" in names:
        makers["minContains"] = makers["maxContains"] = lambda: rng.randrange(3)
        names += rng.sample(["minContains", "maxContains"], rng.randrange(3))
    if depth and rng.random() < 0.4:
        names.append(rng.choice(["not", "oneOf"]))
    return {name: makers[name]() for name in names}


def test_random_schemas_agree_with_jsonschema(lockstep, tiny):
    rng = random.Random(1)
    schemas = [random_schema(rng) for _ in range(1000)]
    values = [[*SCALARS, *(random_value(rng) for _ in range(30))] for _ in schemas]
    rows = [
        {"schema": schema, "texts": [json.dumps(value, ensure_ascii=False) for value in own]}
        for schema, own in zip(schemas, values, strict=True)
    ]
    for schema, own, answer in zip(schemas, values, check(lockstep, tiny, rows), strict=True):
        enforced = answer["error"] is None or "no output can satisfy" in answer["error"]
        assert enforced, schema
        judge = validator(schema)
        for value, accepted in zip(own, answer["accepted"], strict=True):
            # An object may be valid and yet have its keys in another order; 2.0 is written 2.
            spelled_our_way = not re.search(r"\{|2\.0", json.dumps(value))
            if accepted or (spelled_our_way and enforced):
                assert accepted == judge.is_valid(value), (schema, value)


def test_unevaluated_members_agree_with_jsonschema(lockstep, tiny):
    rng = random.Random(2)

    def applicator(depth):
        own = rng.choice(
            [
                {"properties": {rng.choice(KEYS): rng.choice([True, {"const": 1}])}},
                {"patternProperties": {"^a": True}, "required": [rng.choice(KEYS)]},
                {"prefixItems": [{"const": 1}, True][: rng.randint(1, 2)]},
                {"contains": {"const": 2}},
                {rng.choice(UNEVALUATED): rng.choice([False, {"const": 2}])},
            ]
        )
        if not depth:
            return own
        first, second, third = (applicator(depth - 1) for _ in range(3))
        options = [{name: [first, second]} for name in ["allOf", "anyOf", "oneOf"]]
        options += [{"if": first, "then": second, "else": third}, {"not": first}]
        return own | rng.choice([*options, {"dependentSchemas": {"a": first}}])

    # An object is tried with its keys in every order, of which one must be accepted.
    values = [list(items) for size in range(4) for items in product([1, 2], repeat=size)]
    values += [
        dict(zip(keys, members, strict=True))
        for size in range(3)
        for keys in permutations(KEYS, size)
        for members in product([1, 2], repeat=size)
    ]
    schemas = [
        applicator(1)
        | {"$ref": "#/$defs/base", "$defs": {"base": applicator(rng.randrange(2))}}
        | dict.fromkeys(UNEVALUATED, rng.choice([False, {"const": 2}]))
        for _ in range(150)
    ]
    rows = [{"schema": schema, "texts": [*map(json.dumps, values)]} for schema in schemas]
    valid = missed = 0
    for schema, answer in zip(schemas, check(lockstep, tiny, rows), strict=True):
        assert answer["error"] is None or "no output can satisfy" in answer["error"], schema
        judge = validator(schema)
        accepted = [value for value, ok in zip(values, answer["accepted"], strict=True) if ok]
        assert all(map(judge.is_valid, accepted)), schema
        for value in filter(judge.is_valid, values):
            valid += 1
            missed += value not in accepted
    assert valid > 500
    assert missed <= 0.01 * valid


def test_real_schemas_work_as_tools_that_are_not_strict(lockstep, tiny, cases):
    rows = [{"tool": case["schema"], "texts": []} for case in cases]
    for case, answer in zip(cases, check(lockstep, tiny, rows), strict=True):
        assert answer["error"] is None, case["name"]
        assert not any("no keyword" in warning for warning in answer["warnings"]), case["name"]


def test_a_loosened_tool_still_allows_every_valid_value(lockstep, tiny):
    rng = random.Random(3)
    hard = {
        "pattern": lambda: rng.choice([r"^(.)\1", r"(a)b?(?!\1)"]),
        "uniqueItems": lambda: True,
        "multipleOf": lambda: 1234567,
    }
    schemas = [random_schema(rng, more=hard) for _ in range(400)]
    values = [*SCALARS[:7], "", "a", "aa", "aba", [], [1, 1], [1, "aa"], {}, {"aa": 1}, {"a": "aa"}]
    texts = [json.dumps({"v": value}) for value in values]
    rows = [{"tool": {"properties": {"v": schema}}, "texts": texts} for schema in schemas]
    loosened = rejected = narrowed = 0
    for schema, answer in zip(schemas, check(lockstep, tiny, rows), strict=True):
        assert answer["error"] is None, schema
        judge = validator(schema)
        for value, accepted in zip(values, answer["accepted"], strict=True):
            if judge.is_valid(value):
                # In any schema, objects keep only the plainest ways to match one option of a oneOf.
                assert accepted or (isinstance(value, dict) and "oneOf" in schema), (schema, value)
                narrowed += not accepted
            elif accepted:
                assert answer["warnings"], (schema, value)
            else:
                rejected += bool(answer["warnings"])
        loosened += bool(answer["warnings"])
    assert loosened > 100
    assert rejected > 500
    assert narrowed <= 1


@pytest.fixture(scope="module")
def tool_server(lockstep, tiny):
    with Server(lockstep.path, "-m", tiny, "-c", 2048, "-t", 1) as server:
        yield server


def one_parameter(schema):
    return {"type": "object", "properties": {"v": schema}, "required": ["v"]}


PATH_PATTERN = r"^\w{1,4}(?:/(?!\.)[\w.]{1,4}){0,9}$"
DIGIT = {"type": "integer", "minimum": 1, "maximum": 9}
MISPLACED = {"type": "array", "items": {"$ref": "#/$defs/F", "$defs": {"F": DIGIT}}, "minItems": 1}
PAIR = {"type": "array", "items": {"type": "string", "maxLength": 2}, "minItems": 2, "maxItems": 2}
CLOCK = {"type": "string", "pattern": r"^\d\d:\d\d$"}


@pytest.mark.parametrize("reply_format", ["hermes", "qwen-xml"])
@pytest.mark.parametrize(
    ("given", "meant", "keyword"),
    [
        ({"type": "string", "pattern": PATH_PATTERN}, None, None),
        ({"type": "string", "pattern": r"^\p{Script=Greek}[[:digit:]](?<!0)$"}, None, None),
        (PAIR | {"uniqueItems": True}, PAIR, "uniqueItems"),
        ({"enum": ["aa", "ab"], "pattern": r"(a)\1"}, {"enum": ["aa", "ab"]}, "pattern"),
        (DIGIT | {"type": "int"}, DIGIT, "type"),
        (DIGIT | {"minimum": "1"}, DIGIT, "minimum"),
        (DIGIT | {"required": None}, DIGIT, "required"),
        (MISPLACED | {"maxItems": 2}, {"type": "array", "items": DIGIT}, "$ref"),
        (CLOCK | {"format": "time"}, CLOCK, "format"),
    ],
)
def test_a_tool_is_called_whatever_its_schema(tool_server, reply_format, given, meant, keyword):
    def body(**fields):
        function = {"name": "note", "parameters": one_parameter(given)} | fields
        return {
            "messages": [{"role": "user", "content": "a"}],
            "tools": [{"type": "function", "function": function}],
            "tool_choice": "required",
            "parallel_tool_calls": False,
            "reply_format": reply_format,
            "json_max_whitespace": 0,
            "seed": 1,
        }

    response = tool_server.post("/v1/chat/completions", **body())
    (call,) = response["choices"][0]["message"]["tool_calls"]
    value = json.loads(call["function"]["arguments"])["v"]
    if keyword is None:
        assert regex.fullmatch(given["pattern"], value)
        assert "warnings" not in response
        return
    validator(meant).validate(value)
    refusal = tool_server.request("/v1/chat/completions", body(strict=True))
    assert refusal.status == 400
    for message in (response["warnings"][0], refusal.error_message()):
        assert "'note'" in message
        assert keyword in message


def random_pattern(rng, depth=3):
    if not depth:
        return rng.choice(["a", "b", "[ab]", ".", "-", "é", "^", "$", r"\b", r"\B", "[^a]"])
    first, second = (random_pattern(rng, rng.randrange(depth)) for _ in range(2))
    third = random_pattern(rng, depth - 1)
    look = rng.choice(["=", "!", "<=", "<!"])
    count = rng.choice(["*", "+", "{2,12}", "?"])
    return rng.choice(
        [
            f"{first}{third}{second}",
            f"(?:{first}|{third})",
            f"(?{look}{third}){first}",
            f"{third}(?{look}{first})",
            f"(?:(?{look}{first}){third}){count}{second}",
            f"(?:{third}){count}",
        ]
    )


def test_random_patterns_with_assertions_agree_with_the_regex_package(lockstep, tiny):
    rng = random.Random(4)
    patterns = [random_pattern(rng) for _ in range(400)]
    words = ["".join(chars) for size in range(4) for chars in product("ab-é", repeat=size)]
    words += ["".join(rng.choices("aab-", k=rng.randint(4, 14))) for _ in range(30)]
    quoted = [json.dumps(word) for word in words]
    rows = [{"regex": pattern, "texts": words} for pattern in patterns]
    rows += [{"schema": {"pattern": pattern}, "texts": quoted} for pattern in patterns]
    judges = [regex.compile(pattern, regex.ASCII) for pattern in patterns]
    matches = [judge.fullmatch for judge in judges] + [judge.search for judge in judges]
    for row, match, answer in zip(rows, matches, check(lockstep, tiny, rows), strict=True):
        assert answer["error"] is None or "no output can satisfy" in answer["error"], row
        assert answer["accepted"] == [bool(match(word)) for word in words], match


def test_named_classes_agree_with_the_regex_package(lockstep, tiny):
    """The characters are from Unicode 3.2, so that the libraries' versions do not matter."""
    old = [chr(c) for c in range(0x3400) if unicodedata.ucd_3_2_0.category(chr(c)) != "Cn"]
    chars = [*old[1:127], *random.Random(5).sample(old[127:], 300), *"語한😀𐌰"]
    names = ["Script=Greek", "sc=Cyrl", "Han", "Script=Hangul", "Latin", "Script=Gothic"]
    names += ["White_Space", "Emoji_Presentation", "ID_Start", "Math", "Currency_Symbol", "gc=Nd"]
    posix = ["alnum", "alpha", "blank", "cntrl", "digit", "graph", "lower", "print", "punct"]
    judges = [regex.compile(rf"\{p}{{{name}}}") for name in names for p in "pP"]
    judges += [regex.compile(f"[[:{name}:]]", regex.ASCII) for name in [*posix, "^upper", "xdigit"]]
    rows = [{"regex": judge.pattern, "texts": chars} for judge in judges]
    for judge, answer in zip(judges, check(lockstep, tiny, rows), strict=True):
        accepted = {char for char, ok in zip(chars, answer["accepted"], strict=True) if ok}
        assert accepted == set(filter(judge.fullmatch, chars)), judge.pattern


def answers(lockstep, model, *flags, prompt="Describe Ann, a cook born on 3 May 1990."):
    return [
        lockstep.json("run", "-m", model, prompt, "--seed", seed, "-n", 600, *flags)
        for seed in range(3)
    ]


@pytest.mark.parametrize(
    "model", ["tiny", pytest.param("small_gguf", marks=pytest.mark.real_model)]
)
def test_every_finished_answer_validates(lockstep, request, model):
    """The tiny model has random weights, so its answers are random walks through the masks."""
    path = request.getfixturevalue(model)
    for result in answers(lockstep, path, "--json-schema", json.dumps(PERSON), "--temp", 1.2):
        assert result["stop_type"] == "eos"
        validator(PERSON).validate(json.loads(result["content"]))


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        (["--grammar", 'root ::= "zq"', "--top-k", 1], "zq"),
        (["--regex", r"\d{4}-(19|20)\d"], r"\d{4}-(19|20)\d"),
        (["--choice", "cook", "--choice", "sailor"], "cook|sailor"),
        (["--json-schema", '{"const": {"k": 41}}'], r'\{\s*"k"\s*:\s*41\s*\}'),
    ],
)
def test_the_constraint_wins_over_the_prompt(lockstep, small_gguf, flags, pattern):
    result = lockstep.json("run", "-m", small_gguf, "Write a poem", "--seed", 1, *flags)
    assert re.fullmatch(pattern, result["content"])


def test_forced_text_is_drafted_and_changes_no_token(lockstep, small_gguf):
    flags = ["--json-schema", json.dumps(PERSON)]
    plain = answers(lockstep, small_gguf, *flags, "--draft", "off")
    # Without a named drafter and a least length, the clock decides whether anything is drafted.
    for drafting in [], ["--draft", "history", "--draft-min", 1]:
        drafted = answers(lockstep, small_gguf, *flags, *drafting)
        assert [result["tokens"] for result in drafted] == [result["tokens"] for result in plain]
    assert all(result["timings"]["draft_n_accepted"] > 0 for result in drafted)


def test_llama_cpp_follows_the_gbnf_of_a_schema(
    lockstep, small_gguf, llama_tool, llama_output, tmp_path
):
    grammar = tmp_path / "person.gbnf"
    grammar.write_text(lockstep("grammar", "gbnf", stdin=json.dumps(PERSON)).stdout)
    command = [llama_tool("llama-completion"), "-m", small_gguf, "--grammar-file", grammar]
    command += ["-p", "Ann as JSON:", "-no-cnv", "--no-display-prompt", "-s", "1", "-t", "1"]
    output = llama_output([*command, "-c", "512"]).decode()
    validator(PERSON).validate(json.JSONDecoder().raw_decode(output)[0])
