"""Has the model answer prompts. The same seed gives the same answers, however a run is cut up."""

import hashlib
import json
import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._engine import Engine
from .._error import Error
from .._generation import Generation
from ._prompts import TEMPLATE_TIME, Prompt, own_prompts

SHARD_PROMPTS = 32  # a shard is the unit that is stored, and so the most that a kill loses
_MOST_HELD_OUT_SHARDS = 4
_GREEDY_SHARE = 0.4

# Sampled answers have Lockstep's default settings, whichever the model's own are.
TEMPERATURE = 0.8
TOP_K = 40
TOP_P = 0.95
MIN_P = 0.05


@dataclass(frozen=True)
class Sample:
    tokens: list[int]  # a prompt and its answer
    prompt_length: int
    is_greedy: bool

    @property
    def answer_length(self) -> int:
        return len(self.tokens) - self.prompt_length


@dataclass(frozen=True)
class Question:
    prompt: Prompt
    seed: int
    temperature: float


class Questions:
    """Deals prompts into shards. The first shards are held out, and no other has their prompts."""

    def __init__(self, prompts: Sequence[Prompt] | None, seed: int) -> None:
        """Without prompts, the model writes its own."""
        self._seed = seed
        self._held_out: list[Prompt] = []
        self._others: list[Prompt] = []
        self.held_out_shards = _MOST_HELD_OUT_SHARDS
        self.fingerprint = "own"
        if prompts is None:
            return
        distinct = {
            json.dumps({"messages": p.messages, "later_turns": p.later_turns}): p for p in prompts
        }
        if len(distinct) < 2:
            raise Error("there is only one prompt; training needs one, and another to hold out")
        self.fingerprint = hashlib.sha256("\n".join(distinct).encode()).hexdigest()
        shuffled = list(distinct.values())
        random.Random(seed).shuffle(shuffled)
        count = min(max(len(shuffled) // 10, 1), _MOST_HELD_OUT_SHARDS * SHARD_PROMPTS)
        self.held_out_shards = max(count // SHARD_PROMPTS, 1)
        count = min(count, self.held_out_shards * SHARD_PROMPTS)
        self._held_out, self._others = shuffled[:count], shuffled[count:]

    def of(self, shard: int, engine: Engine) -> list[Question]:
        """Prompts come round again when they run out. Then they are always sampled, because a
        greedy answer would be the same as before."""
        indexes = range(shard * SHARD_PROMPTS, (shard + 1) * SHARD_PROMPTS)
        if not self._others:
            first, prompts = indexes[0], own_prompts(engine, [f"{self._seed} {i}" for i in indexes])
        elif shard < self.held_out_shards:
            first, prompts = 0, self._held_out
        else:
            first, prompts = self.held_out_shards * SHARD_PROMPTS, self._others
        questions = []
        for index in indexes:
            chance = random.Random(f"{self._seed} {index}")
            turn, place = divmod(index - first, len(prompts))
            temperature = 0.0 if chance.random() < _GREEDY_SHARE and turn == 0 else TEMPERATURE
            questions.append(Question(prompts[place], chance.getrandbits(31), temperature))
        return questions


@dataclass
class Shard:
    index: int
    unanswered: int
    samples: list[Sample] = field(default_factory=list)
    too_long: int = 0  # prompts that left no room for an answer
    refusals: dict[int, str] = field(default_factory=dict)  # the chat template's, by line


@dataclass(frozen=True)
class _Running:
    shard: Shard
    question: Question
    prompt_tokens: list[int]
    generation: Generation[Any] | None  # none if the prompt is left out


def answer(
    engine: Engine,
    shards: Iterable[tuple[int, list[Question]]],
    *,
    answer_tokens: int,
    context: int,
    ahead: int,
) -> Iterator[Shard]:
    """Keeps `ahead` requests started, across the shards' ends, so that the batch stays full."""

    def start(shard: Shard, question: Question) -> _Running:
        try:
            tokens = engine.apply_template(question.prompt.messages, template_time=TEMPLATE_TIME)
        except Error as error:
            # To stop here would lose the run, which cannot resume with a corrected file.
            if error.kind == "limit_exceeded":
                shard.too_long += 1
            elif error.kind in ("invalid_argument", "unsupported"):
                shard.refusals[question.prompt.line] = str(error)
            else:
                raise
            return _Running(shard, question, [], None)
        if len(tokens) + answer_tokens > context:
            shard.too_long += 1
            return _Running(shard, question, tokens, None)
        generation: Generation[Any] = engine.generate(
            tokens,
            max_tokens=answer_tokens,
            seed=question.seed,
            temperature=question.temperature,
            top_k=TOP_K,
            top_p=TOP_P,
            min_p=MIN_P,
            draft="off",
        )
        return _Running(shard, question, tokens, generation)

    def starts() -> Iterator[_Running]:
        for index, questions in shards:
            shard = Shard(index, len(questions))
            yield from (start(shard, question) for question in questions)

    waiting = starts()
    running: deque[_Running] = deque()
    while True:
        while len(running) < ahead and (started := next(waiting, None)):
            running.append(started)
        if not running:
            return
        first = running.popleft()
        shard, question = first.shard, first.question
        if first.generation is not None:
            result = first.generation.result()
            tokens = first.prompt_tokens
            if result.tokens:
                is_greedy = question.temperature == 0
                shard.samples.append(Sample(tokens + result.tokens, len(tokens), is_greedy))
            if turns := question.prompt.later_turns:
                added = [result.message, {"role": "user", "content": turns[0]}]
                prompt = Prompt(question.prompt.messages + added, turns[1:], question.prompt.line)
                running.append(start(shard, Question(prompt, question.seed, question.temperature)))
                continue
        shard.unanswered -= 1
        if not shard.unanswered:
            yield shard
