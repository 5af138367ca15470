"""One response from any number of replicas, each of which may die.

A pinned request gives each choice the same events on every replica. So the next replica runs it
from the start, and the events that the client already has are checked and dropped. Sending the
text so far as a longer prompt would not do: it might tokenise differently, and the grammar and
the samplers would not have seen it.
"""

import asyncio
import json
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

from .._abi import Json
from .._error import Error
from ._routes import Part, PinnedRequest

# More would let a request that crashes its replica go through the whole cluster.
MAX_ATTEMPTS = 3

_FULL_QUEUE_PAUSE_S = 0.05

# These describe the whole response. The client must get each, whichever event carries it.
_REPORT_FIELDS = {"exact", "usage", "replay", "warnings"}

_logger = logging.getLogger("ray.serve")


class ReplicaLost(Exception):
    """Ends an attempt that another replica may repeat."""


def _event(data: object) -> bytes:
    return b"data: %s\n\n" % json.dumps(data).encode()


def _text_of(choice: Json) -> str:
    delta = choice.get("delta", {})
    texts = [choice.get("text"), delta.get("reasoning_content"), delta.get("content")]
    texts += [call["function"].get("arguments") for call in delta.get("tool_calls", ())]
    return "".join(filter(None, texts))


class _Transcript:
    """What the client has of a stream."""

    def __init__(self, request: PinnedRequest, context_length: int) -> None:
        self._request = request
        self._context_length = context_length
        self._hashes: defaultdict[int, list[int]] = defaultdict(list)  # by choice, of each event
        self._texts: defaultdict[int, list[str]] = defaultdict(list)
        self._seen: Counter[int] = Counter()  # events of the current attempt, by choice
        self._reports: set[str] = set()
        self._resumed = False
        self._prediction_is_ours = False
        self.done = False

    def resume(self) -> PinnedRequest:
        """The same request, with the text so far as its draft, so that it catches up in batches."""
        self._seen.clear()
        self._resumed = True
        body = json.loads(self._request.body)
        body["n_ctx"] = body.get("n_ctx") or self._context_length
        if body.get("prediction") is None:
            body["prediction"] = "".join("".join(texts) for texts in self._texts.values())
            self._prediction_is_ours = True
        return replace(self._request, body=json.dumps(body).encode())

    def news(self, events: bytes) -> bytes:
        return b"".join(self._pass(event + b"\n\n") for event in events.split(b"\n\n")[:-1])

    def _pass(self, text: bytes) -> bytes:
        if text == b"data: [DONE]\n\n":
            self.done = True
        if not text.startswith(b"data: {"):
            return text
        event = json.loads(text.removeprefix(b"data: "))
        if "error" in event:
            self.done = True
            return text
        if "prompt_progress" in event:
            return b"" if self._resumed else text
        if event["choices"] and self._is_new(event["choices"][0]):
            self._has_new_report(event)
            return text
        # Which choice's last event has the report depends on the order in which they end.
        if not self._has_new_report(event):
            return b""
        if self._prediction_is_ours and "usage" in event:
            for name in ("accepted_prediction_tokens", "rejected_prediction_tokens"):
                del event["usage"]["completion_tokens_details"][name]
        return _event(event | {"choices": []})

    def _has_new_report(self, event: Json) -> bool:
        new = event.keys() & _REPORT_FIELDS - self._reports
        self._reports |= new
        return bool(new)

    def _is_new(self, choice: Json) -> bool:
        index = choice["index"]
        choice.pop("drafted", None)  # it tells of the speed only
        hashes, position = self._hashes[index], self._seen[index]
        self._seen[index] += 1
        if position == len(hashes):
            hashes.append(hash(repr(choice)))
            self._texts[index].append(_text_of(choice))
            return True
        if hashes[position] != hash(repr(choice)):
            message = "the replica that took over gave another answer; is it the same model?"
            raise Error(message, "internal")
        return False


async def relay(
    request: PinnedRequest, attempt: Callable[[PinnedRequest], AsyncGenerator[Part, None]]
) -> AsyncGenerator[Part, None]:
    """The parts of the response. It raises an Error if no replica could finish it."""
    transcript, lost = None, 0
    while lost < MAX_ATTEMPTS:
        try:
            async with aclosing(attempt(transcript.resume() if transcript else request)) as parts:
                async for part in parts:
                    if transcript and not part.is_stream:
                        reason = json.loads(part.data)["error"]["message"]
                        raise Error(f"another replica could not take over: {reason}", "internal")
                    if not part.is_stream:
                        yield part
                        return
                    transcript = transcript or _Transcript(request, part.context_length)
                    if news := transcript.news(part.data):
                        yield replace(part, data=news)
                    if transcript.done:
                        return
            return
        except ReplicaLost:
            lost += 1
            moment = "in mid-stream" if transcript else "before its response"
            _logger.warning("request %s lost its replica %s", request.id, moment)
        except Error as error:
            # A full queue refuses new requests only. This one had been accepted.
            if not lost or error.kind != "limit_exceeded":
                raise
            await asyncio.sleep(_FULL_QUEUE_PAUSE_S)
    raise Error(f"{MAX_ATTEMPTS} replicas in a row died during this request", "internal")
