"""llama-server's own routes."""

import json
import socket
import subprocess
import urllib.request

import pytest
from generating_routes import ENDLESS, add_infill_tokens, next_event
from http_server import wait_for

HELLO = [{"role": "user", "content": "Hi"}]


def test_a_result_is_that_of_run_and_verifies_under_an_alias(lockstep, serve, tiny, tmp_path):
    server = serve("-m", tiny, "--alias", "mine", "--top-k", 5, "-n", 12)
    result = server.post("/completion", prompt="Once", seed=3, return_tokens=True)
    alone = lockstep.json("run", "-m", tiny, "--raw", "--top-k", 5, "-n", 12, "--seed", 3, "Once")
    assert (result["tokens"], result["content"]) == (alone["tokens"], alone["content"])
    assert result["model"] == "mine"
    (tmp_path / "result.json").write_text(json.dumps(result))
    lockstep("verify", tmp_path / "result.json")


def test_a_stream_adds_up_to_the_result(tiny_server):
    body = {"prompt": "Once", "seed": 3, "n_predict": 12, "n_probs": 2, "return_tokens": True}
    whole = tiny_server.post("/completion", **body)
    *parts, last = tiny_server.stream(
        "/completion", **body, return_progress=True, timings_per_token=True, return_drafted=True
    )
    for name in ("tokens", "completion_probabilities"):
        assert [item for part in parts for item in part.get(name, [])] == whole[name]
    assert "".join(part["content"] for part in parts) == whole["content"]
    assert all(len(part["drafted"]) == len(part["tokens"]) and not part["stop"] for part in parts)
    assert parts[0]["prompt_progress"]["total"] == whole["tokens_evaluated"]
    assert parts[-1]["timings"]["predicted_n"] == whole["tokens_predicted"]
    assert (last["stop"], last["content"], last["stop_type"]) == (True, "", whole["stop_type"])
    assert last["timings"]["cache_n"] == whole["tokens_evaluated"] - 1


def test_every_shape_of_prompt(tiny_server):
    a, b = (tiny_server.post("/tokenize", content=text)["tokens"] for text in ("One", " two"))
    shapes = ["One two", a + b, ["One", *b], {"prompt_string": "One two"}]
    fields = {
        "seed": 1,
        "n_predict": 8,
        "response_fields": ["content", "timings/predicted_n", "no"],
    }
    results = tiny_server.post("/completion", prompt=shapes, **fields)
    assert results == [tiny_server.post("/completion", prompt=shapes[2], **fields)] * 4
    assert results[0].keys() == {"content", "timings/predicted_n"}
    events = tiny_server.stream("/completion", prompt=shapes, n_predict=2, n_cmpl=2)
    assert sorted(event["index"] for event in events if event["stop"]) == list(range(8))


def test_n_indent_ends_a_suggestion_at_the_first_shallow_line(serve, scripted):
    server = serve(
        "-m", scripted("one\n", "  two\n\n", "  three\n fo", "ur\n", "five"), "--temp", 0
    )
    result = server.post("/completion", prompt="Hi", n_indent=2, return_tokens=True, n_probs=1)
    assert (result["content"], result["stop_type"]) == ("one\n  two\n\n  three\n ", "limit")
    assert len(result["tokens"]) == result["tokens_predicted"] == 3
    assert [position["id"] for position in result["completion_probabilities"]] == result["tokens"]
    assert result["replay"]["seed"] == result["seed"] and "prompt_tokens" in result["replay"]
    events = server.stream("/completion", prompt="Hi", n_indent=2)
    assert "".join(event["content"] for event in events) == result["content"]
    lines = {"regex": "([a-z]{8}\n)+", "t_max_predict_ms": 1}
    assert server.post("/completion", prompt="Hi", **lines, **ENDLESS)["content"].endswith("\n")


@pytest.mark.parametrize(
    "limit",
    [
        {"regex": "ab\n  cd\n e{40}", "n_indent": 2},
        {"regex": "([a-z]{8}\n)+", "t_max_predict_ms": 1} | ENDLESS,
    ],
    ids=["n_indent", "t_max_predict_ms"],
)
def test_a_result_that_a_line_limit_cut_verifies(lockstep, tiny_server, limit):
    result = tiny_server.post("/completion", prompt="Hi", return_tokens=True, seed=1, **limit)
    assert result["stop_type"] == "limit" and result["content"].rstrip(" ").endswith("\n")
    assert result.get("timed_out", False) == ("t_max_predict_ms" in limit)
    verify = ["verify", "-", "-t", 1, "--json"]
    assert json.loads(lockstep(*verify, stdin=json.dumps(result)).stdout)["match"]
    forged = result | {"content": "z" + result["content"]}
    assert not json.loads(lockstep(*verify, stdin=json.dumps(forged), status=1).stdout)["match"]


def test_infill_and_a_suffix_use_the_models_tokens(serve, scripted, tiny_server):
    server = serve("-m", add_infill_tokens(scripted("x")), "--temp", 0)
    result = server.post("/infill", input_prefix="A", input_suffix="B")
    assert (result["prompt"], result["content"]) == (
        "<|fim_prefix|>A<|fim_suffix|>B<|fim_middle|>",
        "x",
    )
    same = server.post("/v1/completions", prompt="A", suffix="B", verbose=True)
    assert same["__verbose"]["prompt"] == result["prompt"]
    # What llama.vim and llama.vscode send.
    editor = {"input_extra": [{"filename": "a.c", "text": "C", "time": 1.5}], "prompt": "D"}
    editor |= {"n_indent": 4, "t_max_prompt_ms": 500, "t_max_predict_ms": 500, "id_slot": 0}
    editor |= {"samplers": ["top_k", "top_p", "infill"], "top_k": 40, "top_p": 0.99, "stop": []}
    fields = ["content", "timings/predicted_per_token_ms", "truncated", "tokens_cached"]
    result = server.post("/infill", input_prefix="A", **editor, response_fields=fields)
    assert (list(result), result["content"]) == (fields, "x")
    assert "middle" in tiny_server.refusal("/infill", input_prefix="A", input_suffix="B")


def test_props_slots_and_metrics_tell_what_runs(serve, tiny):
    server = serve("-m", tiny, "-c", 512, "-np", 2, "--temp", 0.5, "-t", 1)
    props = server.get("/props")
    settings = props["default_generation_settings"]
    assert (props["total_slots"], settings["n_ctx"], settings["params"]["temperature"]) == (
        2,
        512,
        0.5,
    )
    assert "<|im_start|>" in props["chat_template"]

    for _ in range(2):
        last = server.post("/completion", prompt=[40] * 20, n_predict=5, ignore_eos=True)
    metrics = server.metrics()
    assert metrics["llamacpp:tokens_predicted_total"] == 10
    assert metrics["lockstep:cached_tokens_total"] == last["timings"]["cache_n"] == 19
    assert metrics["lockstep:cache_hit_ratio"] == 19 / 40
    assert metrics['lockstep:time_to_first_token_seconds_bucket{le="+Inf"}'] == 2
    assert metrics['lockstep:responses_total{route="/completion",status="200"}'] == 2
    wait_for(lambda: server.metrics()["lockstep:kv_bytes"] > 0)

    body = {"prompt": "private", "prediction": "private", "stream": True} | ENDLESS
    connection = server.begin("/completion", body)
    next_event(connection.getresponse())
    busy, idle = server.get("/slots")
    assert busy["is_processing"] and not idle["is_processing"]
    assert busy["next_token"][0]["n_decoded"] > 0 and "private" not in json.dumps(busy)
    connection.close()


def test_llama_servers_usual_command_line_is_taken(serve, tiny):
    flags = "-ngl 0 --jinja -fa on -cb --metrics -ub 256 --no-mmap --no-webui --no-slots -fa"
    flags += " -t -1 -np -1 --cache-ram -1 --prio 2 --no-mmproj -sps 0.5 --chat-template chatml"
    server = serve("-m", tiny, *flags.split())
    assert server.get("/props")["total_slots"] == 16
    assert server.post("/apply-template", messages=HELLO) == {
        "prompt": "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    }
    results = [server.post("/completion", prompt=[40] * 9, n_predict=1) for _ in range(2)]
    assert results[1]["timings"]["cache_n"] == 8
    assert [server.request(path).status for path in ("/", "/slots")] == [404, 501]
    assert "--embedding" in server.refusal("/v1/embeddings", status=501, input="a")
    assert "--rerank" in server.refusal("/rerank", status=501)


@pytest.fixture(scope="module")
def llama_server(llama_tool, small_gguf):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [llama_tool("llama-server"), "-m", small_gguf, "-c", "512", "-np", "1", "-t", "1"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, **body):
        with opener.open(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode()) as reply:
            return json.load(reply)

    def is_ready():
        assert process.poll() is None
        try:
            return post("/tokenize", content="a")
        except OSError:
            return False

    with subprocess.Popen([*command, "--port", str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(is_ready)
            yield post
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/tokenize", {"content": "Hi <|im_end|> 🦉", "with_pieces": True}),
        ("/tokenize", {"content": "Hi <|im_end|>", "parse_special": False, "add_special": True}),
        ("/tokenize", {"content": ["Hi", 7, " there"]}),
        ("/detokenize", {"tokens": [1, 500, 2000, 2]}),
        ("/apply-template", {"messages": HELLO}),
        ("/v1/messages/count_tokens", {"messages": HELLO, "system": "Be brief."}),
    ],
)
def test_text_routes_answer_as_llama_server_does(small_server, llama_server, path, body):
    expected = llama_server(path, **body)
    if path == "/detokenize":
        expected["prompt"] = expected["content"]  # vLLM's name for it
    assert small_server.post(path, **body) == expected


@pytest.mark.parametrize("path", ["/completion", "/v1/completions", "/v1/chat/completions"])
def test_a_result_has_every_field_of_llama_servers(small_server, llama_server, path):
    def fields(value, prefix=""):
        if isinstance(value, list):
            return set().union(*(fields(item, prefix) for item in value))
        if not isinstance(value, dict) or prefix == "/generation_settings":
            return {prefix}
        return set().union(*(fields(item, f"{prefix}/{name}") for name, item in value.items()))

    body = {"messages": HELLO} if "chat" in path else {"prompt": "Hi"}
    body |= {"n_predict": 2, "n_probs": 1, "temperature": 0}
    assert fields(llama_server(path, **body)) - fields(small_server.post(path, **body)) == set()


def test_the_infill_sampler_keeps_the_tokens_that_llama_servers_does(small_server, llama_server):
    def kept(post, prompt):
        body = {"samplers": ["top_k", "top_p", "infill"], "top_k": 40, "top_p": 0.99, "n_probs": 9}
        result = post("/completion", prompt=prompt, n_predict=1, post_sampling_probs=True, **body)
        return {each["id"] for each in result["completion_probabilities"][0]["top_probs"]}

    # The two programs' probabilities differ a little, so none of these has one near a threshold.
    prompts = ["The United States of", "A random word:", "return a"]
    ours = [kept(small_server.post, prompt) for prompt in prompts]
    assert ours == [kept(llama_server, prompt) for prompt in prompts]
    assert {2} in ours, "one prompt should leave only the end token"
