"""The second stage: trains the drafter on the collected shards, with checkpoints."""

import io
import math
import pickle
import random
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch

from .._abi import Json
from .._error import Error
from ._acceptance import Acceptance, Examiner
from ._dataset import Loader, Text, commonest_tokens, group
from ._device import fastest_type
from ._export import export
from ._folder import DataSettings, WorkFolder, damaged, whole_file
from ._loss import Head, Loss
from ._network import Network, Shape
from ._optimiser import Optimiser
from ._progress import Console, Stopwatch
from ._recipe import Recipe
from ._target import Target

_MOST_EPOCHS = 12  # in a budget of time. Beyond them the drafter only learns the answers by heart.
_CHECKPOINT_SECONDS = 120
_CHECKPOINT_VERSION = 1  # It changes with the network's shape or the optimiser's state.
_FIRST_MEASUREMENT = 50_000  # tokens


@dataclass(frozen=True)
class TrainingGoal:
    epochs: float | None
    seconds: float  # counts only without `epochs`
    vocabulary_size: int


@dataclass
class _State:
    progress: float = 0.0  # from 0 to 1, which the learning rate follows
    steps: int = 0
    epoch: int = 0
    batch: int = 0  # within the epoch
    tokens: int = 0
    seconds: float = 0.0
    history: list[Json] = field(default_factory=list)


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM only sets the event, so that the step can end and be saved."""
    asked = threading.Event()

    def on_signal(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    before = {
        number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Training:
    def __init__(
        self,
        folder: WorkFolder,
        settings: DataSettings,
        target: Target,
        texts: Sequence[Text],
        held_out: Sequence[Text],
        goal: TrainingGoal,
        device: torch.device,
        console: Console,
    ) -> None:
        if not texts:
            raise Error("no answer has more than one token, so there is nothing to learn from")
        self._settings, self._target, self._texts = settings, target, texts
        self._goal, self._device, self._console = goal, device, console
        self._path = folder.path / "checkpoint.pt"
        self._rows = sum(text.answer_rows for text in texts)
        self._recipe = Recipe()
        self._loader = Loader(settings, target, device)

        torch.manual_seed(settings.seed)
        self._network = Network(Shape.for_width(settings.width), fastest_type(device)).to(device)
        sample = self._loader.load(group(texts, 4096)[0])
        self._network.calibrate(sample)
        size, mean = len(target.head), sample.finals.mean(0)
        tokens = commonest_tokens(texts, size, goal.vocabulary_size)
        self._head = Head(target, tokens, self._network, mean)
        whole_head = Head(target, np.arange(size), self._network, mean)
        self._examiner = Examiner(held_out, self._loader, whole_head)
        self._loss = Loss(self._head, self._recipe)
        self._optimiser = Optimiser(self._network, self._recipe)
        self._state = _State()
        # A checkpoint is of use only for the same data and the same network.
        self._basis = [len(texts), self._rows, len(tokens)]

    def run(self, output: Path) -> Json:
        """Writes the drafter, and gives the report."""
        self._resume()
        state = self._state
        kind = str(self._network.dtype).removeprefix("torch.")
        self._console.say(f"Training on {self._rows:,} tokens, on {self._device} in {kind}.")
        with Stopwatch(state.seconds) as watch, _deferred_interrupt() as interrupted:
            saved = state.seconds
            for texts in self._batches():
                loss = self._step(texts)
                self._advance(texts, watch.read(), loss)
                if interrupted.is_set() or state.seconds - saved > _CHECKPOINT_SECONDS:
                    self._save()
                    saved = state.seconds
                if interrupted.is_set():
                    raise KeyboardInterrupt
            self._save()
        export(output, self._network, self._head, self._target, self._settings.layers[:-1])
        return {
            "model": self._target.name,
            "training_tokens": self._rows,
            "epochs": round(state.tokens / self._rows, 2),
            "steps": state.steps,
            "training_seconds": round(state.seconds),
            "acceptance": self._measure(),
            "history": state.history,
        }

    def _batches(self) -> Iterator[list[Text]]:
        state = self._state
        while state.progress < 1:
            order = list(self._texts)
            random.Random(f"{self._settings.seed} {state.epoch}").shuffle(order)
            for texts in group(order, self._recipe.batch_rows)[state.batch :]:
                state.batch += 1
                yield texts
                if state.progress >= 1:
                    return
            state.epoch, state.batch = state.epoch + 1, 0

    def _step(self, texts: Sequence[Text]) -> float:
        state = self._state
        # A step's chances depend only on its number, so a resumed run goes the same way.
        chance = random.Random(f"step {self._settings.seed} {state.steps}")
        torch.manual_seed(chance.getrandbits(63))
        loss = self._loss(self._network, self._loader.load(texts, chance), state.progress)
        if not math.isfinite(value := loss.item()):
            raise Error(f"the loss is {value} at step {state.steps}", "internal")
        loss.backward()
        warmth = min((state.steps + 1) / self._recipe.warm_up_steps, 1)
        self._optimiser.step(warmth * (1 - state.progress))
        return value

    def _advance(self, texts: Sequence[Text], seconds: float, loss: float) -> None:
        """A step takes its share of what is left, so a run may resume with another budget."""
        state, goal = self._state, self._goal
        tokens, spent = sum(text.answer_rows for text in texts), seconds - state.seconds
        tokens_left = (goal.epochs or _MOST_EPOCHS) * self._rows - state.tokens
        share = tokens / max(tokens_left, tokens)
        if goal.epochs is None:
            share = max(share, spent / max(goal.seconds - state.seconds, spent, 1e-9))
        state.progress = 1.0 if share >= 1 else state.progress + share * (1 - state.progress)
        state.steps += 1
        state.tokens += tokens
        state.seconds = seconds
        left = max(tokens_left - tokens, 0) * seconds / state.tokens
        if goal.epochs is None:
            left = min(left, goal.seconds - seconds)
        text = f"epoch {state.tokens / self._rows:.1f}, loss {loss:.2f}"
        self._console.progress("Training", state.progress, left, text)
        if state.progress < 1 and state.tokens >= _FIRST_MEASUREMENT << len(state.history):
            self._console.say(f"After {state.tokens:,} tokens:")
            state.history.append({"tokens": state.tokens, **self._measure()})

    def _measure(self) -> Json:
        found: dict[str, Acceptance] = self._examiner.measure(self._network, self._head)
        for name, acceptance in found.items():
            self._console.say(f"  held-out {name} answers: {acceptance}")
        return {name: asdict(acceptance) for name, acceptance in found.items()}

    def _save(self) -> None:
        checkpoint = {
            "version": _CHECKPOINT_VERSION,
            "basis": self._basis,
            "goal": asdict(self._goal),
            "state": asdict(self._state),
            "network": self._network.state_dict(),
            "optimiser": self._optimiser.state_dict(),
        }
        # PyTorch would report a full disk without its cause.
        content = io.BytesIO()
        torch.save(checkpoint, content)
        with whole_file(self._path) as file:
            file.write(content.getbuffer())

    def _resume(self) -> None:
        if not self._path.exists():
            return
        try:
            checkpoint = torch.load(self._path, self._device, weights_only=True)
            if checkpoint["version"] != _CHECKPOINT_VERSION:
                raise Error(
                    f"{self._path} has version {checkpoint['version']}, and this release reads "
                    f"{_CHECKPOINT_VERSION}; delete it to train again on the same data",
                    "unsupported",
                )
            state = _State(**checkpoint["state"])
            if checkpoint["basis"] != self._basis:
                self._console.say(
                    "The data or the vocabulary has changed, so training starts again."
                )
            elif state.progress >= 1 and checkpoint["goal"] != asdict(self._goal):
                self._console.say("The last run ended on another budget, so training starts again.")
            else:
                self._network.load_state_dict(checkpoint["network"])
                self._optimiser.load_state_dict(checkpoint["optimiser"])
                self._state = state
                self._console.say(f"Resuming after step {state.steps}.")
        except (RuntimeError, pickle.UnpicklingError, EOFError, KeyError, TypeError) as error:
            raise damaged(self._path, type(error).__name__) from None
