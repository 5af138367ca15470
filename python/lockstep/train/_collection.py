"""The first stage: collects shards of answers and their hidden states, until there are enough."""

import itertools
import shutil
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass

from .._engine import Engine
from .._error import Error
from ._answers import SHARD_PROMPTS, Question, Questions, Sample, answer
from ._folder import DataSettings, WorkFolder
from ._progress import Console, Stopwatch, size
from ._states import record_type, write_states

_MOST_EMPTY_SHARDS = 8


@dataclass(frozen=True)
class DataGoal:
    tokens: int | None  # of answers to train on
    seconds: float  # counts only without `tokens`
    spare_bytes: int  # what training will need of the disk


@dataclass(frozen=True)
class _Tally:
    answer_tokens: int
    states: int
    too_long: int


def _tally(samples: Sequence[Sample], too_long: int) -> _Tally:
    states = sum(len(sample.tokens) - 1 for sample in samples)
    return _Tally(sum(sample.answer_length for sample in samples), states, too_long)


class Collection:
    """Each engine has a thread, which takes the first shard that nobody has."""

    def __init__(
        self,
        folder: WorkFolder,
        settings: DataSettings,
        questions: Questions,
        goal: DataGoal,
        console: Console,
    ) -> None:
        self._folder = folder
        self._settings = settings
        self._questions = questions
        self._goal = goal
        self._console = console
        self._record_bytes = record_type(settings).itemsize
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._done: dict[int, _Tally] = {}
        self._unclaimed = itertools.count()
        self._watch = Stopwatch(folder.data_seconds)
        self._has_forecast = False
        self._refused_lines: set[int] = set()
        for shard in folder.shards():
            tally = _tally(*folder.read_answers(shard))
            states = folder.states_path(shard)
            if states.exists() and states.stat().st_size == tally.states * self._record_bytes:
                self._done[shard] = tally
        self._at_start = self._tokens(), self._watch.read()

    def run(self, engines: Sequence[Engine], ahead: int) -> list[int]:
        """Gives the shards to train on."""
        if not self._is_enough():
            self._console.say(
                f"Hidden states take {size(self._record_bytes * 1e6)} a million tokens."
            )
            self._check_room((self._goal.tokens or 0) - self._tokens())
            with self._watch, ThreadPoolExecutor(len(engines)) as pool:
                workers = [pool.submit(self._work, engine, ahead) for engine in engines]
                try:
                    while not self._is_enough():
                        for worker in wait(workers, 0.2, FIRST_EXCEPTION).done:
                            if not self._ended.is_set():
                                worker.result()
                        self._show_progress()
                finally:
                    # What the workers have in hand fails once their engines are closed.
                    self._ended.set()
                    for engine in engines:
                        engine.close()
        shards = self._training_shards()
        held_out = range(self._questions.held_out_shards)
        if too_long := sum(self._done[shard].too_long for shard in [*held_out, *shards]):
            self._console.say(f"Left out {too_long:,} prompts: {self._too_long()}.")
        return shards

    def _too_long(self) -> str:
        return (
            f"with an answer of {self._settings.answer_tokens} tokens they do not fit in "
            f"--context {self._settings.context}"
        )

    def _training_shards(self) -> list[int]:
        """A goal in tokens takes the first shards, however many more an earlier run has left."""
        first = self._questions.held_out_shards
        with self._lock:
            if self._goal.tokens is None:
                return sorted(shard for shard in self._done if shard >= first)
            end, tokens = first, 0
            while end in self._done and tokens < self._goal.tokens:
                tokens += self._done[end].answer_tokens
                end += 1
            return list(range(first, end))

    def _tokens(self) -> int:
        with self._lock:
            return sum(self._done[shard].answer_tokens for shard in self._training_shards())

    def _is_enough(self) -> bool:
        with self._lock:
            if any(shard not in self._done for shard in range(self._questions.held_out_shards)):
                return False
            if self._goal.tokens is not None:
                return self._tokens() >= self._goal.tokens
            # Only time that is on record counts, so that a resumed run finds the same data.
            return self._tokens() > 0 and self._folder.data_seconds >= self._goal.seconds

    def _work(self, engine: Engine, ahead: int) -> None:
        def unanswered() -> Iterator[tuple[int, list[Question]]]:
            while not self._ended.is_set():
                with self._lock:
                    shard = next(index for index in self._unclaimed if index not in self._done)
                if self._folder.answers_path(shard).exists():
                    self._add_states(engine, shard)
                else:
                    yield shard, self._questions.of(shard, engine)

        limits = {"answer_tokens": self._settings.answer_tokens, "context": self._settings.context}
        for shard in answer(engine, unanswered(), ahead=ahead, **limits):
            if self._ended.is_set():  # Its answers may have been cut short.
                return
            self._report(shard.refusals)
            self._folder.write_answers(shard.index, shard.samples, shard.too_long)
            self._add_states(engine, shard.index)

    def _report(self, refusals: dict[int, str]) -> None:
        with self._lock:
            for line in sorted(refusals.keys() - self._refused_lines):
                which = f"the prompt on line {line}" if line else "a prompt"
                self._console.say(f"Left out {which}: {refusals[line]}")
                self._refused_lines.add(line)

    def _add_states(self, engine: Engine, shard: int) -> None:
        samples, too_long = self._folder.read_answers(shard)
        write_states(self._folder.states_path(shard), engine, samples, self._settings, self._ended)
        with self._lock:
            self._done[shard] = _tally(samples, too_long)
            self._folder.data_seconds = self._watch.read()
            if self._is_enough():
                self._ended.set()
                return
            empty = [tally for tally in self._done.values() if not tally.answer_tokens]
            if len(empty) >= _MOST_EMPTY_SHARDS and not self._tokens():
                count = len(empty) * SHARD_PROMPTS
                why = "they were refused" if self._refused_lines else "the model wrote nothing"
                why = self._too_long() if empty[0].too_long else why
                raise Error(f"none of the first {count} prompts got an answer: {why}")
            if self._tokens():
                self._forecast()

    def _forecast(self) -> None:
        """Stops a run that would fill the disk as soon as that is known."""
        states = sum(tally.states for tally in self._done.values())
        if self._goal.tokens is not None:
            answered = sum(tally.answer_tokens for tally in self._done.values())
            more = (self._goal.tokens - self._tokens()) * states / answered
        else:
            more = states * max(self._goal.seconds / self._watch.read() - 1, 0)
        if not self._has_forecast:
            total = size((states + more) * self._record_bytes)
            self._console.say(f"The hidden states will take about {total} in {self._folder.path}.")
            self._has_forecast = True
        self._check_room(more)

    def _check_room(self, states: float) -> None:
        needed = max(states, 0) * self._record_bytes + self._goal.spare_bytes
        if needed > (free := shutil.disk_usage(self._folder.path).free):
            raise Error(
                f"the run needs about {size(needed)} more in {self._folder.path}, and {size(free)} "
                "is free; make room, or ask for fewer --tokens",
                "limit_exceeded",
            )

    def _show_progress(self) -> None:
        tokens, seconds = self._tokens(), self._watch.read()
        left: float | None = self._goal.seconds - seconds
        fraction = seconds / self._goal.seconds
        if self._goal.tokens is not None:
            fraction = tokens / self._goal.tokens
            new, spent = tokens - self._at_start[0], seconds - self._at_start[1]
            left = (self._goal.tokens - tokens) * spent / new if new else None
        with self._lock:
            text = f"{len(self._done) * SHARD_PROMPTS:,} prompts, {tokens:,} tokens to train on"
            self._console.progress("Answering", fraction, left, text)
