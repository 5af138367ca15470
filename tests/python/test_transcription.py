"""/v1/audio/transcriptions, with OpenAI's client and with forms that are written by hand."""

import json
import shutil

import openai
import pytest
from http_server import Server
from scripted_model import WIDTH, write_scripted_model
from tiny_media import encoded, pixels, png, ultravox, wav, write_projector

PATH = "/v1/audio/transcriptions"
SOUND = wav(300, 0.2)
FORM = {"Content-Type": 'Multipart/Form-Data; charset=utf-8; boundary="b;1"'}


def form(**fields):
    parts = [
        b'--b;1\r\ncontent-disposition: form-data; filename="a;name=x"; name=%s\r\n\r\n%s\r\n'
        % (name.encode(), value)
        for name, value in fields.items()
    ]
    return b"".join(parts) + b"--b;1--\r\n"


def transcribe(server, **fields):
    client = openai.OpenAI(base_url=server.url + "/v1", api_key="key", max_retries=0)
    return client.audio.transcriptions.create(
        **{"model": "whisper-1", "file": ("a.wav", SOUND)} | fields
    )


def prompt_of(server, **fields):
    extra = {"verbose": True, "max_tokens": 1}
    return transcribe(server, extra_body=extra, **fields).model_extra["__verbose"]["prompt"]


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    """A model that answers any sound with one sentence, and its projector."""
    folder = tmp_path_factory.mktemp("listener")
    model = write_scripted_model(folder / "model", [" Dzień", " dobry", ".", "  "])
    return model, write_projector(folder / "ears.gguf", ultravox, WIDTH)


@pytest.fixture(scope="module")
def server(lockstep, listener):
    flags = ["-m", listener[0], "--mmproj", listener[1], "-c", 512, "-t", 1, "--api-key", "key"]
    with Server(lockstep.path, *flags, "-sys", "Be a pirate.") as server:
        yield server.with_key("key")


def test_json_text_and_a_stream_give_one_transcript(server):
    whole = transcribe(server)
    assert whole.text == "Dzień dobry."
    assert whole.model_extra["exact"] and "warnings" not in whole.model_extra
    heard = whole.usage.input_token_details
    assert 0 < heard.audio_tokens == whole.usage.input_tokens - heard.text_tokens
    assert transcribe(server, response_format="text", temperature=0.1) == "Dzień dobry.\n"
    *deltas, done = transcribe(server, stream=True)
    assert {event.type for event in deltas} == {"transcript.text.delta"}
    assert "".join(event.delta for event in deltas) == done.text == whole.text
    assert (done.type, done.usage.total_tokens) == (
        "transcript.text.done",
        whole.usage.total_tokens,
    )


def test_a_chat_model_is_told_the_language_and_the_context(server):
    prompt = prompt_of(server, language="PL-pl", prompt="1.50")
    assert "Polish" in prompt and "1.50" in prompt and "pirate" not in prompt


def test_voxtral_is_put_in_its_mode_for_transcripts(serve, fixtures):
    server = serve("-m", fixtures / "audio/voxtral", "-c", 1024, "-t", 1)
    assert prompt_of(server, language="fr") == "<s>[INST][BEGIN_AUDIO][/INST]lang:fr[TRANSCRIBE]"
    with pytest.raises(openai.BadRequestError, match="prompt is not supported"):
        transcribe(server, prompt="Paris")


def test_qwen3_asr_gets_the_context_as_system_text_and_the_language_as_a_prefill(serve, fixtures):
    server = serve("-m", fixtures / "audio/qwen3-asr", "-c", 1024, "-t", 1)
    assert prompt_of(server, language="fr", prompt="Paris") == (
        "<|im_start|>system\nParis<|im_end|>\n"
        "<|im_start|>user\n<|audio_start|><|audio_end|><|im_end|>\n"
        "<|im_start|>assistant\nlanguage French<asr_text>"
    )
    with pytest.raises(openai.BadRequestError, match="does not know"):
        transcribe(server, language="la")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"response_format": "srt"}, "response_format"),
        ({"response_format": "verbose_json"}, "response_format"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities"),
        ({"include": ["logprobs"]}, "include"),
        ({"chunking_strategy": {"type": "server_vad"}}, "chunking_strategy"),
        ({"language": "[/INST]"}, "ISO 639"),
        ({"file": ("a.wav", png(pixels(1)))}, "expected a sound"),
        ({"file": ("a.wav", b"no sound")}, "file: "),
        ({"file": ("a.wav", b"")}, "no bytes"),
        ({"file": ("a.wav", wav(300, 100, 1000))}, "too long"),
    ],
)
def test_what_cannot_be_honoured_is_named(server, fields, cause):
    with pytest.raises(openai.BadRequestError) as refusal:
        transcribe(server, **fields)
    assert cause in refusal.value.message


def test_a_transcript_is_never_cut_silently(server):
    own = transcribe(server, extra_body={"max_tokens": 1})
    assert own.text == "Dzień" and "cut short" in own.model_extra["warnings"][0]
    tight = {"n_ctx": own.usage.input_tokens + 1}
    with pytest.raises(openai.BadRequestError, match="the context is full"):
        transcribe(server, extra_body=tight, response_format="text")
    with pytest.raises(openai.APIError, match="the context is full"):
        list(transcribe(server, extra_body=tight, stream=True))


def test_forms_are_read_strictly(server):
    good = form(file=SOUND, temperature=b"", response_format=b"", stream=b"False")
    for body, headers in [(good, FORM), (b"preamble\r\n" + good + b"epilogue", FORM), (good, {})]:
        assert server.request(PATH, body, headers=headers).json()["text"] == "Dzień dobry."
    for body, cause in [
        (good[:-12], "ends before its last boundary"),
        (good[:7], "ends before its last boundary"),
        (b"", "nowhere"),
        (good.replace(b"name=stream", b"name=file"), "twice"),
        (good.replace(b"; name=stream", b""), "no name"),
        (form(file=SOUND, prompt=b"\xff"), "UTF-8"),
        (form(file=SOUND, temperature=b"warm"), "temperature"),
        (form(model=b"any"), "file"),
        (form(audio=SOUND), "belongs in the field 'file'"),
        (form(**{f"f{number}": b"" for number in range(257)}), "256 parts"),
    ]:
        reply = server.request(PATH, body, headers=FORM)
        assert reply.status == 400 and cause in reply.error_message()
    assert "multipart/form-data" in server.request(PATH, SOUND).error_message()
    assert server.with_key("other").request(PATH, good, headers=FORM).status == 401


def test_a_batch_gives_the_file_in_base_64(lockstep, listener):
    body = {"file": encoded(SOUND), "response_format": "text"}
    line = {"custom_id": "a", "method": "POST", "url": PATH, "body": body}
    flags = ["-m", listener[0], "--mmproj", listener[1], "-c", 512, "-t", 1]
    result = json.loads(
        lockstep("batch", "-i", "-", "-o", "-", *flags, stdin=json.dumps(line)).stdout
    )
    assert result["response"]["body"] == "Dzień dobry.\n"


def test_the_form_names_a_model_on_demand(lockstep, serve, listener, tiny, tmp_path):
    lockstep("convert", listener[0], tmp_path / "hears.gguf")
    shutil.copy(listener[1], tmp_path / "mmproj-hears.gguf")
    shutil.copytree(tiny, tmp_path / "deaf")
    server = serve("--models-dir", tmp_path, "-c", 512, "-t", 1)
    assert server.post("/api/show", model="hears")["capabilities"][-1] == "audio"
    assert transcribe(server, model="hears").text == "Dzień dobry."
    with pytest.raises(openai.BadRequestError, match="deaf cannot transcribe"):
        transcribe(server, model="deaf")
