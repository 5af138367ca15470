"""Every route that generates, behind one way to ask it and to read its text."""

import json
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Route:
    path: str
    ask: Callable[[str], dict]
    whole_text: Callable[[dict], str]
    event_text: Callable[[dict], str | None]

    def __str__(self):
        return self.path

    def joined(self, events):
        return "".join(self.event_text(event) or "" for event in events)

    def text(self, server, prompt, stream=False, **fields):
        body = self.ask(prompt) | fields
        if stream:
            return self.joined(server.stream(self.path, **body))
        return self.whole_text(server.post(self.path, **body))


def as_prompt(text):
    return {"prompt": text}


def as_messages(text):
    return {"messages": [{"role": "user", "content": text}]}


NATIVE = Route("/completion", as_prompt, lambda r: r["content"], lambda e: e["content"])
COMPLETIONS = Route(
    "/v1/completions",
    as_prompt,
    lambda r: r["choices"][0]["text"],
    lambda e: e["choices"][0]["text"],
)
CHAT = Route(
    "/v1/chat/completions",
    as_messages,
    lambda r: r["choices"][0]["message"]["content"],
    lambda e: e["choices"][0]["delta"].get("content"),
)
RESPONSES = Route(
    "/v1/responses",
    lambda text: {"input": text},
    lambda r: "".join(item["content"][0]["text"] for item in r["output"]),
    lambda e: e.get("delta"),
)
MESSAGES = Route(
    "/v1/messages",
    as_messages,
    lambda r: "".join(block["text"] for block in r["content"]),
    lambda e: e.get("delta", {}).get("text"),
)
OLLAMA_CHAT = Route("/api/chat", as_messages, *[lambda r: r["message"]["content"]] * 2)
OLLAMA_GENERATE = Route("/api/generate", as_prompt, *[lambda r: r["response"]] * 2)
ROUTES = [NATIVE, COMPLETIONS, CHAT, RESPONSES, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE]
TEMPLATED = ROUTES[2:]
# This one needs a model that has been through add_infill_tokens().
INFILL = Route("/infill", lambda text: {"input_prefix": text}, NATIVE.whole_text, NATIVE.event_text)

# Generates until it is stopped.
ENDLESS = {"ignore_eos": True, "ctx_shift": True, "n_ctx": 128, "draft": "off"}


def add_infill_tokens(model):
    """Gives the tokenizer in this folder the three tokens that /infill needs."""
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    first = len(tokenizer["model"]["vocab"])
    for offset, part in enumerate(["prefix", "suffix", "middle"]):
        token = {"id": first + offset, "content": f"<|fim_{part}|>"}
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | token)
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    return model


def next_event(response):
    """Reads on to the next event of a stream."""
    while not (line := response.readline()).startswith(b"data: "):
        assert line, "the stream has ended"
    return json.loads(line[6:])
