"""The `batch` command: its format, bad lines, and resuming."""

import contextlib
import json
import resource
import shutil
import signal
import subprocess
import time

import gguf
import pytest
import tiny_media
from mock_hub import put_in_cache
from openai.types import Completion
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from scripted_model import edit_json
from terminal import CTRL_C, PATIENCE_SECONDS, Terminal

DAY = 86400
CLOCK = {"SOURCE_DATE_EPOCH": 20000 * DAY + 5}


def request(custom_id, url, **body):
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def chat(custom_id, text="Name a river.", **fields):
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": 8} | fields
    return request(custom_id, "/v1/chat/completions", **body)


def mixed(count):
    """Every generating route, with prompts that share a start, so that the cache is used."""
    lines = []
    for index in range(count):
        text = "Here is a long start that all the requests share. " * 3 + str(index)
        messages, length = [{"role": "user", "content": text}], 16 + index * 7 % 30
        url, body = [
            ("/v1/chat/completions", {"messages": messages, "max_tokens": length, "n": 2}),
            ("/v1/completions", {"prompt": text, "max_tokens": length, "logprobs": 2}),
            ("/v1/responses", {"input": text, "max_output_tokens": length}),
            ("/v1/messages", {"messages": messages, "max_tokens": length}),
            ("/completion", {"prompt": text, "n_predict": length, "prediction": text}),
        ][index % 5]
        lines.append(request(f"r{index}", url, **body))
    return lines


class Batch:
    def __init__(self, lockstep, model, folder):
        self.lockstep = lockstep
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.args = ["batch", "-m", model, "-t", 1, "-i", self.input, "-o", self.output]

    def write(self, *lines):
        encoded = [x if isinstance(x, bytes) else json.dumps(x).encode() for x in lines]
        self.input.write_bytes(b"\n".join(encoded) + b"\n")
        return self

    def run(self, *flags, env=CLOCK, status=0):
        self.stderr = self.lockstep(*self.args, *flags, env=env, status=status).stderr
        return self.output.read_bytes() if self.output.exists() else None

    def results(self, *flags, **options):
        return [json.loads(line) for line in self.run(*flags, **options).splitlines()]

    def bodies(self, *flags, **options):
        return [result["response"]["body"] for result in self.results(*flags, **options)]

    @contextlib.contextmanager
    def running(self, *flags):
        """Gives the process once it has written a result, and kills it afterwards."""
        clock = [f"{name}={value}" for name, value in CLOCK.items()]
        command = ["env", *clock, self.lockstep.path, *self.args, *flags]
        with subprocess.Popen([*map(str, command)], stderr=subprocess.DEVNULL) as process:
            try:
                deadline = time.monotonic() + PATIENCE_SECONDS
                while not (self.output.exists() and b"\n" in self.output.read_bytes()):
                    assert process.poll() is None and time.monotonic() < deadline
                    time.sleep(0.002)
                yield process
            finally:
                process.kill()


@pytest.fixture
def batch(lockstep, tiny, tmp_path):
    return Batch(lockstep, tiny, tmp_path)


ENDLESS = chat("endless", max_tokens=-1, ignore_eos=True, ctx_shift=True, n_ctx=256)


def test_results_keep_the_order_and_have_the_shapes_that_openais_client_reads(batch):
    results = batch.write(*mixed(10)).results()
    assert [result["custom_id"] for result in results] == [f"r{index}" for index in range(10)]
    assert len({result["id"] for result in results}) == 10
    for result in results:
        assert list(result) == ["id", "custom_id", "response", "error"]
        assert list(result["response"]) == ["status_code", "request_id", "body"]
        assert (result["response"]["status_code"], result["error"]) == (200, None)
    for model, result in zip([ChatCompletion, Completion, Response], results, strict=False):
        model.model_validate(result["response"]["body"])
    assert "10 answered, 0 failed" in batch.stderr


def test_an_answer_is_that_of_the_request_run_alone(batch, lockstep, tiny):
    lines = [chat(str(index), f"Question {index}", max_tokens=20) for index in range(24)]
    for line, body in list(zip(lines, batch.write(*lines).bodies(), strict=True))[::6]:
        alone = json.dumps(line["body"] | {"seed": body["seed"], "draft": "off"})
        expected = lockstep.json("run", "-m", tiny, "--request", "-", stdin=alone)
        assert body["choices"][0]["message"]["content"] == expected["content"]


def test_the_output_does_not_depend_on_what_changes_only_the_speed(batch):
    expected = batch.write(*mixed(20)).run()
    assert batch.run("--overwrite", "-np", 1, "--cache-ram", 0, "-b", 7) == expected


def test_lines_with_many_prompts_wait_for_room_in_the_queue(batch):
    lines = [
        request(str(i), "/v1/completions", prompt=["a"] * 1000, max_tokens=1) for i in range(5)
    ]
    assert [len(body["choices"]) for body in batch.write(*lines).bodies()] == [1000] * 5


def test_embeddings_and_scores_are_those_of_the_commands(batch, lockstep, fixtures):
    embedder, reranker = fixtures / "embedders/bert", fixtures / "embedders/bert-classifier"
    texts = [f"red kite {index}" for index in range(70)]
    lines = [request(text, "/v1/embeddings", input=text) for text in texts]
    batch.write(chat("chat"), request("rank", "/v1/rerank", query="kite", documents=texts), *lines)
    _, ranking, *vectors = batch.bodies("--embedding", embedder, "--rerank", reranker)
    expected = lockstep.json("embed", "-m", embedder, *texts)["data"]
    assert [body["data"][0]["embedding"] for body in vectors] == [x["embedding"] for x in expected]
    expected = lockstep.json("rerank", "-m", reranker, "kite", *texts)["results"]
    assert [x["index"] for x in ranking["results"]] == [x["index"] for x in expected]


def test_the_seed_is_the_requests_or_the_flags_or_made_from_the_id(batch):
    batch.write(chat("a"), chat("b"), chat("c", seed=5), chat("d", seed=-1))
    made = [body["seed"] for body in batch.bodies()]
    assert made[2] == 5 and len(set(made)) == 4
    assert [body["seed"] for body in batch.bodies("--overwrite", "--seed", 9)] == [9, 9, 5, made[3]]


def test_bad_lines_are_reported_and_the_rest_is_answered(batch):
    bad = [
        (b'{"custom_id": "cut", "bo', "invalid_json_line", "the line"),
        (b'{"custom_id": "caf\xe9"}', "invalid_json_line", "UTF-8"),
        (b"[" * 100_000, "invalid_json_line", "256"),
        (b"[1]", "invalid_request", "object"),
        ({"url": "/completion", "body": {}}, "invalid_request", "custom_id"),
        (chat(7), "invalid_request", "custom_id"),
        (chat("get") | {"method": "GET"}, "invalid_request", "POST"),
        (chat("text") | {"body": "Hi"}, "invalid_request", "body"),
        (chat("first"), "duplicate_custom_id", "line 1"),
    ]
    refused = [
        (chat("long", "x" * 400), 400, "256"),
        (chat("stream", stream=True), 400, "stream"),
        (chat("range", top_p=-1), 400, "top_p"),
        (request("lost", "/v1/nothing"), 404, "/v1/nothing"),
        (request("vector", "/v1/embeddings", input="a"), 501, "--embedding"),
    ]
    batch.write(chat("first"), *[line for line, _, _ in bad + refused], chat("last"))
    first, *failed, last = batch.results("-c", 256)
    assert first["response"]["status_code"] == last["response"]["status_code"] == 200
    for number, (result, (_, code, cause)) in enumerate(zip(failed, bad + refused, strict=True), 2):
        if response := result["response"]:
            assert response["status_code"] == code and cause in response["body"]["error"]["message"]
        else:
            assert (result["error"]["code"], result["error"]["line"]) == (code, number)
            assert cause in result["error"]["message"]
        assert f"line {number}" in batch.stderr
    assert "2 answered, 14 failed" in batch.stderr
    batch.run("-c", 256)
    assert "2 answered, 14 failed; 0 in this run" in batch.stderr


def test_a_refusal_in_ollamas_form_stops_nothing(batch):
    hello = {"prompt": "Hi", "options": {"num_predict": 2}}
    lines = (
        request("a", "/api/generate", format="xml", **hello),
        request("b", "/api/generate", **hello),
    )
    refused, answered = (result["response"] for result in batch.write(*lines).results())
    assert (refused["status_code"], answered["status_code"]) == (400, 200)
    assert "format" in refused["body"]["error"] and refused["body"]["error"] in batch.stderr


def test_a_batch_in_which_every_request_fails_is_a_failure(batch):
    assert len(batch.write(chat("a", top_p=-1)).results(status=1)) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n \n", "no requests"),
        (json.dumps([chat("a")], indent=2).encode(), "each line must be an object"),
        (json.dumps(chat("a")).encode("utf-16"), "save it as UTF-8"),
        (b'{"question": "Hi"}', "custom_id"),
        ("Hi\nthere".encode("utf-16-le"), "save it as UTF-8"),
    ],
)
def test_a_file_of_another_kind_is_refused_before_any_output(batch, content, cause):
    assert batch.write(content).run(status=1) is None
    assert cause in batch.stderr


def test_plain_lines_and_bare_bodies_are_their_full_forms_and_resume(batch):
    def user(text):
        return {"messages": [{"role": "user", "content": text}]}

    prompts = ["Name a river.", "[1] Why?", 'Mend {"a": 1}', '"To be" or not']
    bodies = [
        ("/v1/chat/completions", user("Hi") | {"temperature": 0}),
        ("/v1/completions", {"prompt": "Once"}),
        ("/v1/responses", {"input": "Hi"}),
    ]
    full = [("/v1/chat/completions", user(text)) for text in prompts] + bodies
    lines = [request(f"prompt-{n}", url, **body) for n, (url, body) in enumerate(full, 1)]
    expected = batch.write(*lines, request("own", "/v1/completions", prompt="x")).run("-n", 4)
    assert expected.count(b'"status_code":200') == 8

    short = [f"{text}\r\n".encode() for text in prompts] + [body for _, body in bodies]
    batch.write(*short[:2]).run("-n", 4, "--overwrite")
    assert batch.write(*short, {"custom_id": "own", "prompt": "x"}).run("-n", 4) == expected
    assert "Resuming after 2" in batch.stderr and "taken as a prompt" in batch.stderr


def test_damaged_json_is_never_taken_for_a_prompt(batch):
    damaged = [b'{"prompt": "cu', b'ompt": "cut"}', b"{'prompt': 'x'}", b'[{"a": 1},', b"}", b"[1]"]
    damaged += [b'  "role": "user",', b'{"question": "x"}']
    results = batch.write(b"Fine.", *damaged).results("-n", 1)
    assert [result["error"] is None for result in results] == [True] + [False] * len(damaged)
    as_text = batch.bodies("-n", 1, "--text", "--url", "/v1/completions", "--overwrite")
    assert [body["object"] for body in as_text] == ["text_completion"] * len(results)
    stray = batch.write(b"stray words", chat("a")).results("--overwrite")[0]
    assert stray["error"]["code"] == "invalid_json_line"


def test_plain_lines_go_to_an_embedder(batch, fixtures):
    [body] = batch.write(b"a kettle").bodies("--embedding", fixtures / "embedders/bert")
    assert body["data"][0]["object"] == "embedding"


def test_a_bare_body_that_an_earlier_release_refused_is_now_answered(batch):
    # That release hashed it as it does any line that is no request.
    batch.write(b"{", chat("a")).run()
    first, _ = batch.write({"prompt": "x", "max_tokens": 1}, chat("a")).results()
    assert first["response"]["status_code"] == 200 and "Resuming after 1" in batch.stderr


def test_a_file_as_editors_save_it_gives_the_same_output(batch, lockstep, tiny):
    lines = [chat("a", "Grüße\u2028世界"), chat("b"), chat("c")]
    expected = batch.write(*lines).run()
    lines[1]["method"] = "post"
    del lines[2]["method"]
    a, b, c = (json.dumps(line, ensure_ascii=False, separators=(",", ":")) for line in lines)
    text = f"\ufeff\r\n{a}\r\n \t\r\n\ufeff  {b} \r{c}"
    piped = lockstep("batch", "-m", tiny, "-i", "-", "-o", "-", stdin=text, env=CLOCK)
    assert piped.stdout.encode() == expected


def test_a_killed_batch_resumes_to_the_same_bytes(batch):
    slow = chat("slow", max_tokens=2500, ignore_eos=True)
    expected = batch.write(*mixed(3), slow, *mixed(40)[3:]).run()
    batch.output.unlink()
    # An endless line in its place keeps the batch at work, however late the signal comes.
    with batch.write(*mixed(3), ENDLESS, *mixed(40)[3:]).running("-np", 4) as process:
        process.kill()
    batch.write(*mixed(3), slow, *mixed(40)[3:])
    assert process.returncode == -signal.SIGKILL
    assert len(batch.output.read_bytes()) < len(expected)
    assert batch.run("-np", 2, env={"SOURCE_DATE_EPOCH": 20003 * DAY}) == expected
    assert "Resuming after" in batch.stderr


def test_it_resumes_from_a_cut_anywhere_and_keeps_what_was_whole(batch):
    expected = batch.write(chat("a"), b"bad", chat("b"), chat("c")).run()
    end = expected.index(b"\n") + 1
    for size, tail in [(0, b""), (5, b""), (end - 1, b""), (end, b"\0" * 99), (end + 90, b"\0")]:
        batch.output.write_bytes(expected[:size] + tail)
        assert batch.run() == expected
    marked = expected.replace(b"chat.completion", b"not done again", 1)
    batch.output.write_bytes(marked[:-10])
    assert batch.run() == marked


def test_a_templates_date_is_that_of_the_first_run(batch, tmp_path):
    template = tmp_path / "date.jinja"
    template.write_text("{{ strftime_now('%F %T') }}")
    lines = [chat(name) | {"url": "/apply-template"} for name in "ab"]
    batch.write(lines[0]).run("--chat-template-file", template)
    bodies = batch.write(*lines).bodies("--chat-template-file", template, env={})
    assert [body["prompt"] for body in bodies] == ["2024-10-04 00:00:00"] * 2


@pytest.mark.parametrize(
    "flags",
    [["--temp", 0.1], ["--quant", "none"], ["-ctv", "q8_0"], ["-c", 99], ["-sys", "Be brief."]],
)
def test_other_settings_do_not_join_earlier_results(batch, flags):
    earlier = batch.write(chat("a")).run()
    assert batch.write(chat("a"), chat("b")).run(*flags, status=1) == earlier
    assert "flags that change the answers" in batch.stderr and "--overwrite" in batch.stderr


def test_other_weights_under_the_same_name_do_not_either(lockstep, tiny_copy, tmp_path):
    batch = Batch(lockstep, tiny_copy, tmp_path)
    earlier = batch.write(chat("a")).run()
    weights = tiny_copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-64] + bytes(64))
    assert batch.run(status=1) == earlier


def test_an_output_that_is_not_this_batchs_is_left_alone(batch):
    ours = batch.write(chat("a"), chat("b")).run()
    batch.write(chat("a"), chat("b", "Another question"))
    newer = ours.replace(b"batch_req_2_", b"batch_req_3_")
    first = ours[: ours.index(b"\n") + 1]
    for content, cause in [
        (ours, 'another request than line 2 ("b")'),
        (newer, "format 3"),
        (b"My notes, without a line end", "not a result"),
        (first[:-20] + b"\n" + first, "line 1 of"),
    ]:
        batch.output.write_bytes(content)
        assert batch.run(status=1) == content
        assert cause in batch.stderr
    batch.output.write_bytes(ours)
    assert batch.write(chat("a")).run(status=1) == ours
    assert "more results" in batch.stderr
    assert batch.run("--overwrite") == first
    batch.run("--overwrite", "-o", batch.input, status=2)
    assert "same file" in batch.stderr


def test_two_batches_cannot_write_to_one_file(batch):
    with batch.write(chat("a"), ENDLESS).running():
        batch.run("--overwrite", status=1)
    assert "another batch" in batch.stderr and b'"a"' in batch.output.read_bytes()


def test_a_slow_line_holds_up_no_work_and_ctrl_c_stops_it(batch, lockstep):
    batch.write(chat("a"), b"bad", ENDLESS, *mixed(37))
    with Terminal(lockstep.path, *batch.args) as terminal:
        terminal.expect(r"\[=+ \]  97% of 40 requests.*1 failed")
        terminal.type(CTRL_C)
        terminal.expect("stopped after 2 of 40 results; run it again")
        assert terminal.exit_status() == 1
    assert len(batch.output.read_bytes().splitlines()) == 2


def test_a_model_file_that_fails_stops_the_batch_and_loses_no_row(lockstep, tiny_copy, tmp_path):
    batch = Batch(lockstep, tiny_copy, tmp_path)
    slow = chat("slow", max_tokens=2500, ignore_eos=True)
    expected = batch.write(chat("a"), slow, *mixed(10)).run()
    batch.output.unlink()
    weights = tiny_copy / "model.safetensors"
    original = weights.read_bytes()
    # An endless line in its place keeps the batch at work, however late the file is cut.
    with batch.write(chat("a"), ENDLESS, *mixed(10)).running() as process:
        weights.write_bytes(b"")
        assert process.wait(PATIENCE_SECONDS) == 1
    assert batch.output.read_bytes() == expected[: expected.index(b"\n") + 1]
    weights.write_bytes(original)
    assert batch.write(chat("a"), slow, *mixed(10)).run() == expected


def with_status(line, status):
    """A stored result as it would be had the service failed."""
    result = json.loads(line)
    result["response"] |= {"status_code": status, "body": {"error": {"message": "it failed"}}}
    return json.dumps(result, separators=(",", ":")).encode() + b"\n"


def test_stored_failures_of_the_machine_are_done_again_and_the_rest_is_kept(batch):
    rows = batch.write(*map(chat, "abcdef")).run().splitlines(keepends=True)
    rows[2] = rows[2].replace(b"chat.completion", b"not done again")
    statuses = {0: 500, 1: 504, 3: 503}
    stored = [with_status(r, statuses[i]) if i in statuses else r for i, r in enumerate(rows)]
    batch.output.write_bytes(b"".join(stored)[:-10])
    batch.output.chmod(0o600)
    assert batch.run() == b"".join(rows)
    assert "6 answered, 0 failed; 4 in this run" in batch.stderr
    assert batch.output.stat().st_mode & 0o777 == 0o600
    assert sorted(batch.output.parent.iterdir()) == [batch.input, batch.output]


def test_an_interruption_keeps_the_rows_that_were_done_again(batch, lockstep):
    a, _, c = batch.write(*map(chat, "abc")).run().splitlines(keepends=True)
    batch.write(chat("a"), ENDLESS, chat("c"))
    timed_out = batch.run("--overwrite", "--request-timeout", 1, status=None).splitlines(True)[1]
    assert json.loads(timed_out)["response"]["status_code"] == 504
    batch.output.write_bytes(with_status(a, 500) + timed_out + c)
    with Terminal(lockstep.path, *batch.args) as terminal:
        terminal.expect("66% of 3 requests")
        terminal.type(CTRL_C)
        assert terminal.exit_status() == 1
    assert batch.output.read_bytes() == a + timed_out + c


def test_a_full_disk_loses_nothing(batch):
    def run_until_full():
        def limit_files():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(expected) // 2,) * 2)

        command = [*map(str, [batch.lockstep.path, *batch.args])]
        done = subprocess.run(command, preexec_fn=limit_files, capture_output=True)
        assert done.returncode == 1 and b"run it again to resume" in done.stderr
        return batch.output.read_bytes()

    expected = batch.write(*map(chat, "abcde")).run()
    first, rest = expected.split(b"\n", 1)
    batch.output.write_bytes(first + b"\n")
    assert run_until_full() == expected[: len(expected) // 2]
    assert batch.run() == expected
    batch.output.write_bytes(stored := with_status(first, 500) + rest)
    assert run_until_full() == stored
    assert batch.run() == expected


def drop_last_merge(path):
    tokenizer = json.loads(path.read_text())
    edit_json(path, model=tokenizer["model"] | {"merges": tokenizer["model"]["merges"][:-1]})


MODEL_EDITS = {
    "template": lambda m: edit_json(m / "tokenizer_config.json", chat_template="{{ messages }}"),
    "template file": lambda m: (m / "chat_template.jinja").write_text("{{ messages }}"),
    "normalizer": lambda m: edit_json(m / "tokenizer.json", normalizer={"type": "Lowercase"}),
    "merges": lambda m: drop_last_merge(m / "tokenizer.json"),
    "sampling": lambda m: (m / "generation_config.json").write_text('{"top_k": 3}'),
    "end tokens": lambda m: (m / "generation_config.json").write_text('{"eos_token_id": [2, 70]}'),
}


@pytest.mark.parametrize("edit", MODEL_EDITS)
def test_an_edited_model_does_not_join_earlier_results(lockstep, tiny_copy, tmp_path, edit):
    batch = Batch(lockstep, tiny_copy, tmp_path)
    earlier = batch.write(chat("a")).run()
    (tiny_copy / "README.md").write_text("This changes no answer.")
    assert batch.run() == earlier
    MODEL_EDITS[edit](tiny_copy)
    assert batch.write(chat("a"), chat("b")).run(status=1) == earlier
    assert "another model" in batch.stderr


@pytest.mark.parametrize(
    ("source", "flags", "line"),
    [
        ("models/llama", [], chat("a")),
        ("embedders/bert", ["--embedding"], request("a", "/v1/embeddings", input="a")),
        (
            "embedders/bert-classifier",
            ["--rerank"],
            request("a", "/rerank", query="a", documents=["b"]),
        ),
    ],
)
def test_nor_does_one_with_a_single_other_weight(lockstep, fixtures, tmp_path, source, flags, line):
    model = tmp_path / "model.gguf"
    lockstep("convert", fixtures / source, model, "--quant", "F32")
    batch = Batch(lockstep, model, tmp_path)
    earlier = batch.write(line).run(*flags)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(model, "r+").tensors}
    tensors["token_embd.weight"].data[-1, 0] += 1
    assert batch.run(*flags, status=1) == earlier


def test_nor_does_another_projector_under_the_same_name(lockstep, media_model, tmp_path):
    batch, projector = Batch(lockstep, None, tmp_path).write(chat("a")), tmp_path / "mmproj.gguf"
    for seed, status in [(0, 0), (0, 0), (1, 1)]:
        _, model, _, source, *_ = media_model("llama", tiny_media.idefics3, seed)
        shutil.copy(source, projector)
        batch.run("-m", model, "--mmproj", projector, status=status)
    assert "another model" in batch.stderr


def test_a_resumed_batch_keeps_the_context_size_that_was_fitted(batch):
    tight = ["--fit-target", 1 << 30, "--fit-ctx", 64]
    lines = [chat(name, max_tokens=-1, ignore_eos=True) for name in "ab"]
    expected = batch.write(*lines).run(*tight)
    batch.output.write_bytes(expected[:-10])
    assert batch.run() == expected
    assert [body["usage"]["total_tokens"] for body in batch.bodies()] == [64, 64]


def answer_of(result):
    return result["custom_id"], result["response"]["body"]["choices"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_format_is_resumed(batch, fixtures, version):
    shutil.copy(fixtures / "batch/requests.jsonl", batch.input)
    stored = (fixtures / f"batch/results-v{version}.jsonl").read_bytes()
    newest = (fixtures / "batch/results-v2.jsonl").read_bytes()
    batch.output.write_bytes(stored)
    assert batch.run("--alias", "tiny", env={}) == stored

    batch.output.write_bytes(stored[:-10])
    *earlier, last = batch.results("--alias", "tiny", env={})
    *expected, expected_last = map(json.loads, stored.splitlines())
    assert (earlier, answer_of(last)) == (expected, answer_of(expected_last))
    assert last["id"] == json.loads(newest.splitlines()[-1])["id"]
    assert "Resuming after 3 of 4" in batch.stderr


def test_a_file_of_embeddings_in_format_1_is_resumed(batch, fixtures):
    stored = (fixtures / "batch/embeddings-v1.jsonl").read_bytes()
    batch.args[1:3] = ["--embedding", fixtures / "embedders/bert", "--alias", "tiny"]
    texts = {"a": "red", "b": "kite"}
    batch.write(
        *(request(name, "/v1/embeddings", input=x, dimensions=2) for name, x in texts.items())
    )
    batch.output.write_bytes(stored[:-10])
    expected = [json.loads(line)["response"]["body"]["data"] for line in stored.splitlines()]
    assert [body["data"] for body in batch.bodies()] == expected
    assert "Resuming after 1 of 2" in batch.stderr


@pytest.mark.parametrize("named", [False, True])
def test_a_file_of_the_earlier_default_model_is_resumed(
    batch, tiny_as_default, tiny, tmp_path, fixtures, named
):
    """Release 0.1.0 gave that model a system prompt if -m did not name it."""
    earlier = "HuggingFaceTB/SmolLM2-360M-Instruct"
    put_in_cache(tmp_path / "hub", earlier, tiny)
    flags = ["-m", earlier, *([] if named else ["-sys", "You are a helpful assistant."])]
    stored = (fixtures / f"batch/default-model{'-named' * named}-v1.jsonl").read_bytes()
    batch.write(chat("a"), chat("b")).output.write_bytes(stored[:-10])
    batch.args[1:3] = ["-c", 256]
    assert batch.run("-sys", "Be brief.", status=1) == stored[:-10]
    assert f"add -m {earlier} -sys" in batch.stderr
    batch.args += flags
    expected = [answer_of(json.loads(line)) for line in stored.splitlines()]
    assert [answer_of(result) for result in batch.results()] == expected
    assert "Resuming after 1 of 2" in batch.stderr

    # The file now has lines of both formats.
    batch.write(chat("a"), chat("b"), chat("c")).run()
    assert len({body["usage"]["prompt_tokens"] for body in batch.bodies()}) == 1


def test_format_1_is_checked_and_its_stored_failures_are_done_again(
    lockstep, tiny_copy, fixtures, tmp_path
):
    batch = Batch(lockstep, tiny_copy, tmp_path)
    shutil.copy(fixtures / "batch/requests.jsonl", batch.input)
    first, rest = (fixtures / "batch/results-v1.jsonl").read_bytes().split(b"\n", 1)
    batch.output.write_bytes(stored := with_status(first, 500) + rest)
    assert batch.run("--alias", "tiny", "--temp", 0, status=1) == stored
    mended = batch.run("--alias", "tiny")
    assert answer_of(json.loads(mended.splitlines()[0])) == answer_of(json.loads(first))
    assert mended.endswith(rest) and batch.run("--alias", "tiny") == mended

    # From its first new row on, the file records the template too.
    MODEL_EDITS["template"](tiny_copy)
    assert batch.run("--alias", "tiny", status=1) == mended


@pytest.mark.parametrize("name", ["typical_p", "presence_penalty", "frequency_penalty"])
def test_format_1_resumes_although_it_did_not_apply_all_of_a_generation_config(
    lockstep, tiny_copy, fixtures, tmp_path, name
):
    batch = Batch(lockstep, tiny_copy, tmp_path)
    shutil.copy(fixtures / "batch/requests.jsonl", batch.input)
    *earlier, _ = (fixtures / "batch/results-v1.jsonl").read_bytes().splitlines(keepends=True)
    batch.output.write_bytes(stored := b"".join(earlier))
    # As a flag, it always applied, so this file was not written with it.
    assert batch.run("--alias", "tiny", "--" + name.replace("_", "-"), 0.5, status=1) == stored
    edit_json(tiny_copy / "generation_config.json", **{name: 0.5})
    finished = batch.run("--alias", "tiny")
    assert finished.startswith(stored) and len(finished.splitlines()) == 4
    assert "warning" in batch.stderr and name in batch.stderr
    assert batch.run("--alias", "tiny") == finished
