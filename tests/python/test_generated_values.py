"""Which valid values a schema generates, how references resolve, and results of record format 1."""

import json
import random
import re

import jsonschema
import pytest
import referencing.exceptions
from test_structured_output import check, random_schema, random_value, random_walk, validator

NAMED = {"type": "object", "properties": {"a": {"type": "null"}}, "required": ["a"]}


def test_every_route_writes_only_declared_keys(tiny_server):
    eager = {"max_tokens": 120, "seed": 1, "logit_bias": {",": 40}}
    chat = {"messages": [{"role": "user", "content": "x"}], **eager}
    for constraint in [{"json_schema": NAMED}, {"grammar": f"root ::= %json {json.dumps(NAMED)}"}]:
        closed = tiny_server.post("/completion", prompt="x", **constraint, **eager)
        assert json.loads(closed["content"]) == {"a": None}
        opened = tiny_server.post(
            "/completion", prompt="x", json_additional_properties=True, **constraint, **eager
        )
        assert re.search(r"null\s*,", opened["content"])
    shape = {"type": "json_schema", "json_schema": {"name": "n", "schema": NAMED}}
    reply = tiny_server.post("/v1/chat/completions", response_format=shape, **chat)
    assert json.loads(reply["choices"][0]["message"]["content"]) == {"a": None}


def test_a_number_ends(lockstep, tiny):
    command = ["run", "x", "--raw", "-m", tiny, "-j", '{"type": "integer"}', "-l", "7=40", "-n", 99]
    result = lockstep.json(*command)
    assert (result["content"], result["stop_type"]) == ("7" * 20, "eos")
    assert lockstep.json(*command, "--json-max-digits", 3)["content"] == "777"


def test_check_judges_by_the_standard(lockstep, tiny):
    rows = [
        {"schema": NAMED, "texts": ['{"a": null, "b": 1}']},
        {"grammar": 'root ::= %json {"type": "integer"}', "texts": ["1" * 50]},
    ]
    assert [answer["accepted"] for answer in check(lockstep, tiny, rows)] == [[True], [True]]
    generated = lockstep.jsonl("grammar", "check", "--as-generated", "-m", tiny, rows=rows)
    assert [answer["accepted"] for answer in generated] == [[False], [False]]


def test_generation_allows_nothing_invalid_and_empties_no_schema(lockstep, tiny):
    rng = random.Random(2)
    schemas = [{"type": "object", "properties": {"a": {}}} | random_schema(rng) for _ in range(600)]
    values = [[random_value(rng) for _ in range(30)] for _ in schemas]
    rows = [
        {"schema": schema, "texts": [json.dumps(value, ensure_ascii=False) for value in own]}
        for schema, own in zip(schemas, values, strict=True)
    ]
    generated = lockstep.jsonl("grammar", "check", "--as-generated", "-m", tiny, rows=rows)
    standard = check(lockstep, tiny, [row | {"texts": []} for row in rows])
    for schema, own, answer, other in zip(schemas, values, generated, standard, strict=True):
        assert answer["error"] is None or other["error"] is not None, schema
        for value, accepted in zip(own, answer["accepted"], strict=True):
            assert not accepted or validator(schema).is_valid(value), (schema, value)


def test_numbers_with_exponents_keep_their_bounds(lockstep, tiny):
    rng = random.Random(3)

    def extreme():
        digits = str(rng.choice([10**19, 25 * 10**18, rng.randrange(10**19, 10**20)]))
        size = rng.choice(
            [f"{digits}e{rng.randint(1, 4)}", f"0.000{digits[:17]}e-{rng.randint(1, 4)}"]
        )
        return rng.choice(["", "-"]) + size

    texts = [extreme() for _ in range(60)]
    keywords = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    schemas = [{key: bound} for key in keywords for bound in [0, 1, *map(float, texts[:8])]]
    rows = [{"schema": schema, "texts": texts} for schema in schemas]
    answers = lockstep.jsonl("grammar", "check", "--as-generated", "-m", tiny, rows=rows)
    for schema, answer in zip(schemas, answers, strict=True):
        for text, accepted in zip(texts, answer["accepted"], strict=True):
            valid = validator(schema).is_valid(float(text))
            # A text may round to its bound from the wrong side, and is then left out.
            assert accepted == valid or (valid and float(text) in schema.values()), (schema, text)


def test_a_long_tagged_one_of_generates_valid_values(lockstep, tiny):
    options = [
        {
            "type": "object",
            "properties": {"t": {"const": n}, f"v{n}": {"const": n}},
            "required": ["t"],
        }
        for n in range(1000)
    ]
    result = random_walk(lockstep, tiny, {"oneOf": options}, 1)
    validator({"oneOf": options}).validate(json.loads(result["content"]))


def pair(first, second):
    return {"$defs": {"first": first | {"const": 1}, "second": second | {"const": 2}}}


def inside(base, reference, *ids):
    """A reference under one base URI, with a resource for each id."""
    targets = {f"t{n}": {"$id": name, "const": n} for n, name in enumerate(ids)}
    return {"$id": base, "$ref": reference, "$defs": targets}


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
REFERENCES = [
    {"$ref": "#n"} | pair({"$id": "http://x.test/a", "$anchor": "n"}, {"$anchor": "n"}),
    {"$ref": "#n"} | pair({"$anchor": "n", "$id": "http://x.test/a"}, {}),
    {"$ref": "http://x.test/a#n"} | pair({"$anchor": "n", "$id": "http://x.test/a"}, {}),
    {"$ref": "#n"}
    | pair({"$id": "http://x.test/a", "$dynamicAnchor": "n"}, {"$dynamicAnchor": "n"}),
    {"$ref": "#n"} | pair({"examples": [{"$anchor": "n", "const": 0}]}, {"$anchor": "n"}),
    {"$ref": "#n"} | pair({"x-note": {"$anchor": "n", "const": 0}}, {"$anchor": "n"}),
    {"$id": "http://x.test/r", "$ref": "#n"} | pair({"$id": "a", "$anchor": "n"}, {"$anchor": "n"}),
    {"allOf": [{"$id": "http://x.test/a", "$ref": "#n"}]} | pair({"$anchor": "n"}, {}),
    {"allOf": [{"$id": "http://x.test/a", "$ref": "#n"} | pair({}, {"$anchor": "n"})]}
    | pair({"$anchor": "n"}, {}),
    inside("http://x.test", "b", "http://y.test/b", "http://x.test/b"),
    inside("http://x.test/a/r", "//y.test/b", "/y.test/b", "http://y.test/b"),
    inside("http://x.test/a/r", "../../b", "b", "http://x.test/b"),
    inside("http://x.test/a/r?q=/z", "b", "http://x.test/a/r?q=/b", "http://x.test/a/b"),
    inside("http://x.test/a/r", "?q", "/a/?q", "/a/r?q"),
    inside("urn:example:r", "urn:example:b", "urn:example:a", "urn:example:b"),
    DRAFT_7
    | {
        "$id": "http://x.test/r/",
        "allOf": [{"$id": "http://x.test/s/", "$ref": "b"}],
        "definitions": {"s": {"$id": "/s/b", "const": 1}, "r": {"$id": "b", "const": 2}},
    },
]


def test_references_resolve_as_in_jsonschema(lockstep, tiny):
    rows = [{"schema": schema, "texts": ["0", "1", "2"]} for schema in REFERENCES]
    for schema, answer in zip(REFERENCES, check(lockstep, tiny, rows), strict=True):
        # An empty registry keeps the package from fetching anything.
        judge = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
        try:
            expected = [judge.is_valid(value) for value in range(3)]
        except referencing.exceptions.Unresolvable:
            assert "points to nothing" in answer["error"], schema
        else:
            assert (answer["error"], answer["accepted"]) == (None, expected), schema


@pytest.mark.parametrize("pattern", [r"[a-m][\s\S]{20,24}#", r"e[^e]{12,}e", r"(?<=[a-z]\W)[a-z]"])
def test_no_match_of_a_banned_pattern_gets_through(lockstep, tiny, pattern):
    command = ["run", "x", "--raw", "-m", tiny, "-n", 150, "--ignore-eos", "-l", "#=3", "-l", "e=3"]
    command += ["--seed", 1]
    assert re.search(pattern, lockstep.json(*command)["content"], re.ASCII)
    command += ["--banned-regex", pattern, "--rewind-count-max", 0]
    result = lockstep.json(*command)
    assert not re.search(pattern, result["content"], re.ASCII)
    assert lockstep.json(*command, "--draft", "off")["tokens"] == result["tokens"]


def test_constrained_results_of_format_1_verify(lockstep, fixtures, tiny):
    for line in (fixtures / "results/constrained-v1.jsonl").read_text().splitlines():
        assert json.loads(line)["replay"]["format"] == 1
        assert lockstep("verify", "-", "-m", tiny, stdin=line).stdout.startswith("match")
