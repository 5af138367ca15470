"""One request body gets one answer, from C++, the C ABI, Python, `run`, `batch` and the server.

Each front end is a function from a model and bodies to an outcome for each body: the tokens of its
prompt and of its choices, or the message that refuses it. A model of None is the default one.
"""

import ctypes
import json
import shutil
import subprocess

import pytest
from conftest import DEFAULT_MODEL
from generating_routes import add_infill_tokens, as_messages
from http_server import Server
from scripted_model import edit_json

import lockstep as ls

SHARED = {"seed": 7, "n_predict": 12, "n_ctx": 1024, "temperature": 1.5, "return_tokens": True}
HI = as_messages("Hi") | {"template_time": 86400}
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("tea", "coffee")]


def allowing(*tools, mode="required"):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": list(tools)}}
    return HI | {"tools": TOOLS, "tool_choice": choice}


ACCEPTED = {
    "text": {"prompt": "Once"},
    "tokens": {"prompt": [40, 41, 42]},
    "text and tokens": {"prompt": ["Once", 40, 41, "more"]},
    "list of one prompt": {"prompt": ["Once"]},
    "two choices": {"prompt": "Once", "n_choices": 2},
    "infill": {"input_prefix": "A", "input_suffix": "B", "spm_infill": True},
    "n_indent": {"prompt": "Once", "regex": "ab\n  c\nd{30}", "n_indent": 2},
    "response_format of a prompt": {"prompt": "Once", "response_format": {"type": "json_object"}},
    "empty lora": {"prompt": "Once", "lora": []},
    "unknown field": {"prompt": "Once", "colour": "red"},
    "chat": HI,
    "system_prompt": HI | {"system_prompt": "Be brief."},
    "prefill": HI | {"messages": [*HI["messages"], {"role": "assistant", "content": "Well"}]},
    "allowed_tools": allowing(TOOLS[1]),
    "only that tool": HI | {"tools": TOOLS[1:], "tool_choice": "required"},
    "functions": HI | {"functions": [{"name": "tea"}], "function_call": {"name": "tea"}},
    "custom tool": HI | {"tools": [{"type": "custom", "name": "tea"}, {"type": "web_search"}]},
    "text modality": HI | {"modalities": ["text"], "user": "u", "store": False},
    "no alternatives": HI | {"logprobs": True, "top_logprobs": 0},
}
# Each body, and a word of its error.
REFUSED = {
    "lora": ({"prompt": "Once", "lora": [{"id": 0, "scale": 1}]}, "lora"),
    "lora in a chat": (HI | {"lora": [{"id": 0, "scale": 1}]}, "lora"),
    "modalities": (HI | {"modalities": ["audio"]}, "modalities"),
    "function_call": (HI | {"function_call": {"name": "tea"}}, "function_call"),
    "functions and tools": (HI | {"functions": [{"name": "tea"}], "tools": TOOLS}, "functions"),
    "allowed tool that is not there": (allowing({"type": "function", "name": "gin"}), "gin"),
    "mode of allowed_tools": (allowing(TOOLS[0], mode="maybe"), "maybe"),
    "image_data": ({"prompt": "Once", "image_data": [{"data": "AA=="}]}, "image_data"),
    "range": ({"prompt": "Once", "mirostat": 7}, "mirostat"),
    "type": ({"prompt": "Once", "top_k": "many"}, "top_k"),
    "type of stream": ({"prompt": "Once", "stream": "yes"}, "stream"),
    "token": ({"prompt": [40, 10**6]}, "1000000"),
    "item of a prompt": ({"prompt": ["Once", 40, 0.5]}, "prompt[2]"),
    "message": ({"messages": [{"role": "user"}]}, "messages[0]"),
    "no messages": ({"messages": []}, "messages"),
    "grammar": ({"prompt": "Once", "grammar": "root ::= gone"}, "gone"),
}


def tokens_of(result):
    choices = result if isinstance(result, list) else [result]
    return choices[0]["replay"]["prompt_tokens"], [choice["tokens"] for choice in choices]


def model_flags(model):
    return ["-m", model] if model else []


def through_cpp(lockstep, model, bodies, _folder):
    command = [lockstep.path.with_name("example_requests"), *filter(None, [model])]
    lines = "".join(json.dumps(body) + "\n" for body in bodies)
    done = subprocess.run(command, input=lines.encode(), capture_output=True, check=True)
    return [
        line.removeprefix("error: ") if line.startswith("error: ") else tokens_of(json.loads(line))
        for line in done.stdout.decode().split("\n")[:-1]
    ]


def through_c(lockstep, model, bodies, _folder):
    c = ctypes.CDLL(str(lockstep.path.with_name("liblockstep.so")))
    c.lockstep_engine_load.restype = c.lockstep_generation_start.restype = ctypes.c_void_p
    c.lockstep_last_error.restype = ctypes.c_char_p
    options = json.dumps({"model": str(model)} if model else {}).encode()
    engine = ctypes.c_void_p(c.lockstep_engine_load(options, None, None))
    assert engine, c.lockstep_last_error()

    def answer(body):
        generation = ctypes.c_void_p(c.lockstep_generation_start(engine, json.dumps(body).encode()))
        if not generation:
            return c.lockstep_last_error().decode()
        text = ctypes.c_char_p()
        assert c.lockstep_generation_result(generation, -1, ctypes.byref(text)) == 0
        result = json.loads(text.value)
        c.lockstep_free(text)
        c.lockstep_generation_free(generation)
        return tokens_of(result)

    outcomes = [answer(body) for body in bodies]
    c.lockstep_engine_free(engine)
    return outcomes


def through_python(_lockstep, model, bodies, _folder):
    def start(engine, body):
        """A field that is no keyword is a TypeError, so such a body goes past the keywords."""
        fields = {name: value for name, value in body.items() if name != "return_tokens"}
        if fields.keys() - ls.ChatParams.__annotations__.keys() == {"messages"}:
            return engine.chat(**fields)
        if fields.keys() - ls.Params.__annotations__.keys() == {"prompt"}:
            return engine.generate(**fields)
        return engine._start(body, None)

    def answer(engine, body):
        try:
            return tokens_of([result.raw for result in start(engine, body).results()])
        except ls.Error as error:
            return str(error)

    with ls.Engine(model) as engine:
        return [answer(engine, body) for body in bodies]


def through_run(lockstep, model, bodies, _folder):
    def answer(body):
        flags = [*model_flags(model), "-t", 1, "--json", "--request", "-"]
        done = lockstep("run", *flags, stdin=json.dumps(body), status=None)
        if done.returncode == 0:
            return tokens_of(json.loads(done.stdout))
        return done.stderr.split("error: ", 1)[1].strip()

    return [answer(body) for body in bodies]


def route_of(body):
    if "messages" in body:
        return "/v1/chat/completions", body | {"verbose": True}
    return "/infill" if "input_prefix" in body else "/completion", body


def outcome_of(status, response):
    if status == 200:
        is_list = isinstance(response, list)
        return tokens_of(response if is_list else response.get("__verbose", response))
    assert status == 400, response
    return response["error"]["message"]


def through_batch(lockstep, model, bodies, folder):
    lines = [
        json.dumps({"custom_id": str(index), "url": url, "body": body}) + "\n"
        for index, (url, body) in enumerate(map(route_of, bodies))
    ]
    (folder / "in.jsonl").write_text("".join(lines))
    files = ["-i", folder / "in.jsonl", "-o", folder / "out.jsonl"]
    lockstep("batch", *model_flags(model), "-t", 1, *files, status=None)
    results = map(json.loads, (folder / "out.jsonl").read_bytes().splitlines())
    responses = {int(result["custom_id"]): result["response"] for result in results}
    return [
        outcome_of(responses[index]["status_code"], responses[index]["body"])
        for index in range(len(bodies))
    ]


def through_server(lockstep, model, bodies, _folder):
    with Server(lockstep.path, *model_flags(model), "-t", 1) as server:
        replies = [server.request(*route_of(body)) for body in bodies]
    return [outcome_of(reply.status, reply.json()) for reply in replies]


OTHERS = [through_c, through_python, through_run, through_batch, through_server]
BODIES = ACCEPTED | {name: body for name, (body, _) in REFUSED.items()}


def outcomes(front_end, lockstep, model, bodies, folder):
    whole = [SHARED | body for body in bodies.values()]
    return dict(zip(bodies, front_end(lockstep, model, whole, folder), strict=True))


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    """The tiny model, whose last three tokens give way to those that /infill needs."""
    folder = shutil.copytree(tiny, tmp_path_factory.mktemp("front-ends") / "model")
    encoder = json.loads((folder / "tokenizer.json").read_text())["model"]
    vocabulary = encoder["vocab"]
    for token in sorted(vocabulary, key=vocabulary.get)[-3:]:
        del vocabulary[token]
    encoder["merges"] = [pair for pair in encoder["merges"] if "".join(pair) in vocabulary]
    edit_json(folder / "tokenizer.json", model=encoder)
    edit_json(folder / "config.json", max_position_embeddings=1024)
    return add_infill_tokens(folder)


@pytest.fixture(scope="module")
def from_cpp(lockstep, model):
    return outcomes(through_cpp, lockstep, model, BODIES, None)


def test_cpp_accepts_and_refuses_what_the_routes_document(from_cpp):
    assert {name: from_cpp[name] for name in ACCEPTED if isinstance(from_cpp[name], str)} == {}
    for name, (_, word) in REFUSED.items():
        assert isinstance(from_cpp[name], str) and word in from_cpp[name], name
    assert from_cpp["allowed_tools"] == from_cpp["only that tool"] != from_cpp["chat"]
    assert from_cpp["text modality"] == from_cpp["chat"] != from_cpp["system_prompt"]
    assert from_cpp["empty lora"] == from_cpp["list of one prompt"] == from_cpp["text"]
    assert len(from_cpp["n_indent"][1][0]) < SHARED["n_predict"]


@pytest.mark.parametrize("front_end", OTHERS, ids=lambda function: function.__name__)
def test_a_front_end_gives_the_same_tokens_and_errors(
    lockstep, model, from_cpp, front_end, tmp_path
):
    assert outcomes(front_end, lockstep, model, BODIES, tmp_path) == from_cpp


@pytest.fixture(params=["tiny", pytest.param("real", marks=pytest.mark.real_model)])
def default_model(request, tiny):
    """The path of the model that a front end loads when it is given none."""
    if request.param == "real":
        return request.getfixturevalue("real_model")(DEFAULT_MODEL)
    request.getfixturevalue("tiny_as_default")
    return tiny


def test_the_default_model_answers_everywhere_as_by_its_path(lockstep, default_model, tmp_path):
    system = {"role": "system", "content": "Answer in French."}
    bodies = {"none": HI, "own": HI | {"messages": [system, *HI["messages"]]}}
    bodies = {name: body | {"n_predict": 4, "n_ctx": 128} for name, body in bodies.items()}
    expected = outcomes(through_cpp, lockstep, default_model, bodies, tmp_path)
    assert expected["none"] != expected["own"]
    assert len(expected["none"][1][0]) > 0
    for front_end in [through_cpp, *OTHERS]:
        assert outcomes(front_end, lockstep, None, bodies, tmp_path) == expected, front_end
