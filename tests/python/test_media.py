"""Images and audio in every front end, on tiny models and projectors.

The native runner runs them, but for qwen2vl_merger, which it lacks, and where a test names the
other runner. That one is held to llama-mtmd-cli.
"""

import json
import zlib

import anthropic
import openai
import pytest
from tiny_media import (
    data_uri,
    encoded,
    float_wav,
    gemma3,
    idefics3,
    pixels,
    png,
    qwen2vl_merger,
    ultravox,
    wav,
)

import lockstep as ls

MARKER = "<__media__>"
CAT, DOG = png(pixels(1, 40, 30)), png(pixels(2, 40, 30))
GREEDY = ["--temp", 0, "-n", 16, "--ignore-eos"]
ON_LIBLLAMA = ["--runner", "llama"]


def image(data):
    return {"type": "image_url", "image_url": {"url": data_uri(data)}}


def text(words):
    return {"type": "text", "text": words}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def chat(server, *messages, **fields):
    """The /completion result of a chat."""
    fields |= {"messages": messages, "verbose": True, "return_tokens": True}
    return server.post("/v1/chat/completions", **fields)["__verbose"]


def encodes(server):
    return server.metrics()["lockstep:media_encodes_total"]


@pytest.fixture(params=["native", "llama"])
def runner(request):
    """The flags for each runner."""
    if request.param == "llama":
        request.getfixturevalue("libllama")
    return ["--runner", request.param]


@pytest.fixture
def files(tmp_path):
    """Gives `--image FILE` for each of these bytes."""

    def write(*items):
        paths = [tmp_path / f"item-{hash(item)}" for item in items]
        for path, item in zip(paths, items, strict=True):
            path.write_bytes(item)
        return [part for path in paths for part in ["--image", path]]

    return write


@pytest.mark.parametrize(
    ("model", "kind"),
    [("llama", idefics3), ("llama", gemma3), ("qwen35", qwen2vl_merger), ("llama", ultravox)],
)
def test_the_greedy_tokens_are_those_of_llama_mtmd_cli(
    lockstep, libllama, llama_tool, llama_output, media_model, files, model, kind
):
    items = [wav(300), wav(2000)] if kind is ultravox else [CAT, DOG]
    prompt = f"is {MARKER} the same as{MARKER}?"
    # To llama.cpp, <|endoftext|> is always an end token, and so banned by --ignore-eos.
    shared = [*media_model(model, kind), *GREEDY, "--logit-bias", "0-inf", "-p", prompt]
    flags = [*shared, *files(*items)]
    command = [llama_tool("llama-mtmd-cli"), *map(str, flags), "--jinja", "--no-warmup"]
    theirs = llama_output(command)

    ours = lockstep.json("run", *flags, *ON_LIBLLAMA, "--n-probs", 1)
    pieces = [bytes(position["bytes"]) for position in ours["completion_probabilities"]]
    assert b"\n" + b"".join(pieces) + b"\n\n" == theirs
    # Or the comparison would say nothing of the items.
    other = [*shared, *ON_LIBLLAMA, *files(*reversed(items))]
    assert lockstep.json("run", *other)["tokens"] != ours["tokens"]


def test_every_route_takes_an_image_alike(media_server):
    expected = chat(media_server, user(image(CAT), text("what?")))
    assert expected["tokens"] != chat(media_server, user(image(DOG), text("what?")))["tokens"]
    assert expected["replay"]["runner"] == "native"
    assert media_server.get("/props")["modalities"] == {"vision": True, "audio": False}

    client = openai.OpenAI(base_url=media_server.url + "/v1", api_key="none")
    parts = [
        {"type": "input_image", "image_url": data_uri(CAT), "detail": "auto"},
        {"type": "input_text", "text": "what?"},
    ]
    response = client.responses.create(model="any", input=[user(*parts)])
    assert response.output_text == expected["content"]
    before = encodes(media_server)
    later = client.responses.create(model="any", input="and?", previous_response_id=response.id)
    assert later.usage.input_tokens_details.cached_tokens >= response.usage.input_tokens
    assert encodes(media_server) == before

    client = anthropic.Anthropic(base_url=media_server.url, api_key="none")
    source = {"type": "base64", "media_type": "image/png", "data": encoded(CAT)}
    messages = [user({"type": "image", "source": source}, text("what?"))]
    message = client.messages.create(model="any", max_tokens=16, messages=messages)
    assert message.content[0].text == expected["content"]
    count = client.messages.count_tokens(model="any", messages=messages)
    assert count.input_tokens == expected["tokens_evaluated"]

    template = media_server.post("/apply-template", messages=[user(image(CAT), text("what?"))])
    prompt = {"prompt_string": template["prompt"], "multimodal_data": [encoded(CAT)]}
    native = media_server.post("/completion", prompt=prompt, return_tokens=True)
    assert native["tokens"] == expected["tokens"]
    tokens = native["replay"]["prompt_tokens"]
    assert media_server.post("/detokenize", tokens=tokens)["content"] == native["prompt"]


def test_python_takes_files_and_bytes_through_the_c_abi(media_model, media_server, files):
    expected = chat(media_server, user(image(CAT), text("what?")))["tokens"]
    _, model, _, projector, *_ = media_model("llama", idefics3)
    greedy = {"temperature": 0, "max_tokens": 16, "ignore_eos": True}
    with ls.Engine(model, mmproj=projector, context_length=1024, threads=1) as engine:
        assert engine.info["modalities"] == {"vision": True, "audio": False}
        answer = engine.chat([user(ls.image(files(CAT)[1]), text("what?"))], **greedy).result()
        assert answer.tokens == expected
        assert engine.verify(answer)
        prompt = f"<|im_start|>user\n{MARKER}what?<|im_end|>\n<|im_start|>assistant\n"
        assert engine.generate(prompt, media=[CAT], **greedy).result().tokens == expected
        assert engine.status()["media_encodes"] == 5
        with pytest.raises(ls.Error, match="reads no audio"):
            engine.chat([user(ls.audio(wav(300)))])


def test_a_tool_may_return_an_image(media_server):
    source = {"type": "base64", "media_type": "image/png", "data": encoded(CAT)}
    call = {"type": "tool_use", "id": "1", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1"}

    def count(*content):
        messages = [user(text("go")), {"role": "assistant", "content": [call]}]
        messages.append(user(result | {"content": content}))
        return media_server.post("/v1/messages/count_tokens", messages=messages)["input_tokens"]

    assert count({"type": "image", "source": source}) > count() + 5 * 9


@pytest.mark.parametrize(("model", "kind"), [("llama", idefics3), ("qwen35", qwen2vl_merger)])
def test_an_image_is_encoded_once_and_never_mistaken(request, serve, media_model, model, kind):
    if kind is qwen2vl_merger:
        request.getfixturevalue("libllama")
    server = serve(*media_model(model, kind), *GREEDY, "--media-cache", 0)
    question = user(text("look"), image(CAT), text("what?"))
    first = chat(server, question)
    per_image = encodes(server)

    reply = {"role": "assistant", "content": "that"}
    second = chat(server, question, reply, user(image(DOG)))
    assert encodes(server) == 2 * per_image
    assert second["tokens_cached"] >= first["tokens_evaluated"] - len("assistant\n")

    changed = pixels(1, 40, 30)
    changed[0, 0, 0] ^= 1
    chat(server, user(text("look"), image(png(changed)), text("what?")))
    assert encodes(server) == 3 * per_image

    cold = chat(server, question, reply, user(image(DOG)), cache_prompt=False)
    assert (cold["tokens_cached"], cold["tokens"]) == (0, second["tokens"])


def test_an_image_after_other_text_is_not_encoded_again(media_server):
    chat(media_server, user(text("one"), image(DOG)))
    before = encodes(media_server)
    moved = chat(media_server, user(text("two"), image(DOG)))
    assert moved["tokens_cached"] < 16
    assert encodes(media_server) == before


@pytest.mark.parametrize(
    ("store", "runner"),
    [("--cache-dir", "native"), ("--session", "native"), ("--session", "llama")],
    indirect=["runner"],
)
def test_state_on_disk_knows_its_image_and_projector(
    lockstep, media_model, files, tmp_path, store, runner
):
    def run(item, *flags, seed=0):
        model = [*media_model("llama", gemma3, seed), *runner]
        return lockstep.json("run", *model, *GREEDY, *files(item), "what?", *flags)

    kept = [store, tmp_path / "kept"]
    first = run(CAT, *kept)
    image_start = [token < 0 for token in first["replay"]["prompt_tokens"]].index(True)
    again = run(CAT, *kept)
    assert (again["timings"]["prompt_n"], again["tokens"]) == (1, first["tokens"])
    for item, seed in [(CAT, 1), (DOG, 0)]:
        other = run(item, *kept, seed=seed)
        assert other["tokens_cached"] <= image_start
        assert other["tokens"] == run(item, seed=seed)["tokens"] != first["tokens"]


def test_a_result_is_verified_with_its_image(lockstep, media_model, files, runner):
    flags = [*media_model("llama", idefics3), *runner, *GREEDY]
    result = lockstep.json("run", *flags, *files(CAT), "what?")
    verdict = lockstep.json("verify", "-", stdin=json.dumps(result))
    assert (verdict["match"], verdict["exact"]) == (True, "native" in runner)
    result["replay"]["media"] = [encoded(DOG)]
    assert "not given" in lockstep("verify", "-", stdin=json.dumps(result), status=1).stderr


def test_a_result_of_format_1_is_verified_though_its_pixels_were_decoded_otherwise(
    lockstep, libllama, media_model, files
):
    flags = [*media_model("llama", idefics3), *ON_LIBLLAMA, *GREEDY]
    result = lockstep.json("run", *flags, *files(CAT), "what?")
    replay = result["replay"]
    replay["format"] = 1
    del replay["digest"], replay["reply"]
    replay["prompt_tokens"] = [token ^ (token < 0) for token in replay["prompt_tokens"]]
    verdict = lockstep.json("verify", "-", stdin=json.dumps(result))
    assert verdict["match"] and "/replay/prompt_tokens" in verdict["unchecked"]
    replay["media"] = [encoded(DOG)]
    assert not lockstep.json("verify", "-", stdin=json.dumps(result), status=1)["match"]


def test_a_file_without_a_marker_goes_before_the_question(lockstep, media_model, files):
    def prompt(question):
        flags = [*media_model("llama", idefics3), *files(CAT), "-n", 1]
        return lockstep.json("run", *flags, question)["replay"]["prompt_tokens"]

    assert prompt("what?") == prompt(MARKER + "what?") != prompt("what?" + MARKER)


def test_a_typed_marker_stays_text(media_server):
    alone = chat(media_server, {"role": "user", "content": MARKER})
    beside = chat(media_server, user(text(MARKER), image(CAT)))
    assert MARKER in alone["prompt"]
    assert MARKER + "<fake_token_around_image>" in beside["prompt"]


def test_samplers_drafts_and_grammars_work_after_an_image(media_server):
    fields = {"repeat_penalty": 1.3, "dry_multiplier": 0.8, "regex": "[a-c]{12}", "n": 2}
    fields |= {"ignore_eos": False, "max_tokens": 20, "draft": "history", "prediction": "abcabc"}
    body = media_server.post("/v1/chat/completions", messages=[user(image(CAT))], **fields)
    for choice in body["choices"]:
        assert len(choice["message"]["content"].strip("abc")) == 0
        assert len(choice["message"]["content"]) == 12


def test_each_format_is_read(media_server, serve, media_model, fixtures):
    def positions(server, name):
        data = (fixtures / "media" / name).read_bytes()
        part = {"type": "input_audio", "input_audio": {"data": encoded(data), "format": "wav"}}
        result = chat(server, user(part if name.startswith("tone") else image(data)), n_predict=1)
        return [token for token in result["replay"]["prompt_tokens"] if token < 0]

    expected = positions(media_server, "blocks.png")
    for name in ["blocks.bmp", "blocks.ppm", "blocks.gif"]:
        assert positions(media_server, name) == expected
    assert len(positions(media_server, "progressive.jpg")) == len(expected)

    listener = serve(*media_model("llama", ultravox), *GREEDY)
    assert len(positions(listener, "tone.mp3")) == len(positions(listener, "tone.flac")) > 0
    # The sound ends this prompt, so its last row gives the first token.
    prompts = [{"prompt_string": "hear", "multimodal_data": [encoded(wav(f))]} for f in [300, 2000]]
    low, high = listener.post("/completion", prompt=prompts, return_tokens=True, n_probs=1)
    assert low["replay"]["prompt_tokens"][-1] < 0
    first = [answer["completion_probabilities"][0]["logprob"] for answer in (low, high)]
    assert abs(first[0] - first[1]) > 1e-3
    assert listener.post("/completion", prompt=prompts[0])["content"] == low["content"]
    for data, message in [(wav(300, 0.001), "0.001 seconds"), (CAT, "reads no images")]:
        assert message in listener.refusal("/v1/chat/completions", messages=[user(image(data))])


def test_bad_media_is_a_clear_error_and_the_server_goes_on(media_server, tmp_path):
    def refusal(*parts, **fields):
        return media_server.refusal("/v1/chat/completions", messages=[user(*parts)], **fields)

    def with_side(file, side):
        header = file[12:16] + side.to_bytes(4) * 2 + file[24:29]
        return file[:12] + header + zlib.crc32(header).to_bytes(4) + file[33:]

    huge = with_side(CAT, 50000)
    spoilt = CAT[:41] + b"\0\0" + CAT[43:]
    assert "media item 2: the PNG file is broken" in refusal(image(CAT), image(CAT[:-30]))
    assert "cannot be decoded" in refusal(image(spoilt))
    swollen = png(pixels(0, 1000, 1000) * 0)
    assert "more data than 1 by 1" in refusal(image(with_side(swollen, 1)))
    assert "50000 by 50000 pixels" in refusal(image(huge))
    assert "PNG, JPEG" in refusal(image(b"not an image"))
    assert "reads no audio" in refusal(image(wav(300)))
    assert "context holds" in refusal(*[image(CAT)] * 500, trim_prompt=True)

    (tmp_path / "cat.png").write_bytes(CAT)
    for url in [media_server.url + "/", (tmp_path / "cat.png").as_uri(), f"{tmp_path}/cat.png"]:
        assert "data URI" in refusal({"type": "image_url", "image_url": {"url": url}})

    for markers, items in [(2, 1), (1, 2), (1, 0)]:
        prompt = {"prompt_string": MARKER * markers, "multimodal_data": [encoded(CAT)] * items}
        message = media_server.refusal("/completion", prompt=prompt)
        assert f"markers is {markers}, but the number of images and sounds is {items}" in message
    for width, height in [(1, 1), (200, 1), (1, 200)]:
        body = {"messages": [user(image(png(pixels(0, width, height))))]}
        reply = media_server.request("/v1/chat/completions", body)
        # Builds after b9222 refuse an image that scaling would leave without a row or a column.
        if width == height or "resize target" not in reply.text:
            assert reply.json()["usage"]["completion_tokens"] == 16


def test_a_sample_that_would_put_nan_in_the_cache_is_refused(serve, media_model):
    def message(sample):
        return user(ls.audio(float_wav([0.5, -0.5] * 2000 + [sample] + [0] * 4000)))

    server = serve(*media_model("llama", ultravox), *GREEDY)
    for sample in [float("nan"), float("-inf"), 1e30]:
        assert "not a number" in server.refusal("/v1/chat/completions", messages=[message(sample)])
    assert len(chat(server, message(32767))["tokens"]) == 16


def test_without_a_projector_media_is_refused(lockstep, tiny, tiny_server, files):
    assert "--mmproj" in lockstep("run", "-m", tiny, *files(CAT), "what?", status=2).stderr
    assert "--mmproj" in tiny_server.refusal("/v1/chat/completions", messages=[user(image(CAT))])


def test_a_projector_that_does_not_suit_is_a_clear_error(lockstep, media_model, files, runner):
    def error(*flags):
        return lockstep("run", *flags, *runner, *files(CAT), "what?", status=1).stderr

    flags = media_model("llama", gemma3)
    assert "is not a projector" in error(*flags, "--mmproj", flags[1])
    assert ("mismatch" if "llama" in runner else "another model") in error(
        *media_model("llama", gemma3, width=32)
    )
    if "llama" in runner:
        assert "16 tokens in one step" in error(*flags, "-b", 8)


@pytest.mark.parametrize(("markers", "items"), [(1, 0), (2, 1)])
def test_the_markers_in_a_message_must_match_its_files(
    lockstep, media_model, files, markers, items
):
    flags = [*media_model("llama", idefics3), *GREEDY, *files(*[CAT] * items)]
    message = lockstep("run", *flags, MARKER * markers, status=1).stderr
    assert f"markers is {markers}, but the number of images and sounds is {items}" in message


def test_a_chat_attaches_files_to_the_next_message(lockstep, media_model, files):
    flags = [*media_model("llama", idefics3), *GREEDY]
    attach = files(CAT)
    expected = lockstep("chat", *flags, *attach, stdin="what?\n").stdout
    assert lockstep("chat", *flags, stdin=f"/image {attach[1]}\nwhat?\n").stdout == expected
    assert lockstep("chat", *flags, stdin="what?\n").stdout != expected
