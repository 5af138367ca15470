"""Trains an EAGLE-3 drafter on a model's own answers. Run the same command again to resume."""

import argparse
import importlib.util
import math
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .._abi import get_json, lib, to_json
from .._engine import Engine
from .._error import Error
from .._waiting import Progress
from ._answers import Questions
from ._collection import Collection, DataGoal
from ._folder import DataSettings, WorkFolder, write_json
from ._progress import Console
from ._prompts import read_prompts

_DATA_SHARE = 0.55  # of the time


def _number(kind: type, least: float, most: float) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            what = "an integer" if kind is int else "a number"
            raise argparse.ArgumentTypeError(f"{text!r} is not {what} from {least} to {most:,}")
        return value

    return parse


def _three_layers(text: str) -> list[int]:
    layers = [_number(int, 1, 10_000)(part) for part in text.split(",")]
    if len(layers) != 3 or layers != sorted(set(layers)):
        raise argparse.ArgumentTypeError(f"{text!r} is not three layers in ascending order")
    return layers


def _parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("lockstep-train", description=__doc__)

    def add(*names: str, kind: Callable[[str], Any], help: str, default: object = None) -> None:
        shown = "" if default is None else " (default: %(default)s)"
        parser.add_argument(*names, type=kind, default=default, help=help + shown)

    parser.add_argument("output", type=Path, help="the folder for the drafter and the work on it")
    add("-m", "--model", kind=str, help="a GGUF file, a Hugging Face folder or owner/name[:quant]")
    add("--quant", kind=str, help="the quantisation to apply at load")
    add(
        "--prompts",
        kind=Path,
        help="lines of text, or JSON Lines; without it the model writes them",
    )
    add(
        "--minutes",
        kind=_number(float, 0.01, 10**6),
        default=120,
        help="the time for the whole run",
    )
    add(
        "--tokens",
        kind=_number(int, 1, 10**12),
        help="tokens of answers, in place of a share of the time",
    )
    add(
        "--epochs",
        kind=_number(float, 0.001, 10**4),
        help="passes over them, in place of the rest of the time",
    )
    add("--answer-tokens", kind=_number(int, 2, 10**6), default=256, help="the most in an answer")
    add(
        "--context",
        kind=_number(int, 4, 10**6),
        default=1280,
        help="the most tokens in a prompt and its answer",
    )
    add(
        "--vocabulary",
        kind=_number(int, 32, 10**7),
        default=16384,
        help="how many tokens the drafter can draft",
    )
    add("--layers", kind=_three_layers, help="A,B,C: the layers whose inputs the drafter reads")
    add("--seed", kind=_number(int, 0, 2**32), default=0, help="of the answers and of training")
    add(
        "-t",
        "--threads",
        kind=_number(int, 1, 1024),
        help="for each copy of the model, and times --jobs for PyTorch",
    )
    add("--jobs", kind=_number(int, 1, 64), default=1, help="copies of the model that answer")
    add(
        "-np",
        "--parallel",
        kind=_number(int, 1, 1024),
        default=32,
        help="answers at once in each copy",
    )
    add(
        "--device",
        kind=str,
        help="PyTorch's, such as cpu or cuda:1; without it, a GPU if there is one",
    )
    parser.add_argument("--data-only", action="store_true", help="stop before PyTorch is needed")
    flags = parser.parse_args(arguments)
    if flags.answer_tokens >= flags.context:
        parser.error(f"--context {flags.context} leaves no room beside --answer-tokens")
    if flags.jobs > 1 and flags.threads is None:
        flags.threads = max((os.cpu_count() or 1) // flags.jobs, 1)
    return flags


def _load(flags: argparse.Namespace, console: Console) -> Engine:
    def show(progress: Progress) -> None:
        if progress.stage == "download":
            console.progress(
                "Downloading", progress.done / max(progress.total, 1), None, progress.item
            )

    return Engine(
        flags.model,
        on_progress=show,
        runner="native",
        quant=flags.quant,
        threads=flags.threads,
        parallel=flags.parallel,
        context_length=flags.context,
        cache_bytes=64 << 20,
        mmproj_auto=False,
        drafter_auto=False,
    )


def _has_chat_template(engine: Engine) -> bool:
    """Without one the engine writes plain lines, and stops an answer at the user's next."""
    request = to_json({"messages": [{"role": "user", "content": "Hello"}]})
    pinned = get_json(lib.lockstep_engine_pin, engine._handle.pointer, request)
    return "\nUser:" not in pinned["params"]["stop"]


def _taps(chosen: list[int] | None, layers: int) -> list[int]:
    """The input of the last layer is the latest state that every engine can give."""
    if layers < 4:
        raise Error(f"the model has {layers} layers, and a drafter needs at least 4", "unsupported")
    if chosen is None:
        return [max(layers * 2 // 7, 1), max(layers * 5 // 7, 2), layers - 1]
    if chosen[-1] >= layers:
        raise Error(f"--layers names layer {chosen[-1]}, and the model's last is {layers - 1}")
    return chosen


def _run(flags: argparse.Namespace, console: Console, stack: ExitStack) -> None:
    questions = Questions(read_prompts(flags.prompts) if flags.prompts else None, flags.seed)
    if not flags.data_only:
        from ._device import choose_device, keep_freed_memory

        device = choose_device(flags.device)
    folder = stack.enter_context(WorkFolder(flags.output))
    engine = stack.enter_context(_load(flags, console))
    info, probe = engine.info, engine.apply_template("Hello")
    if not _has_chat_template(engine):
        raise Error(f"{info['model']} has no chat template to put prompts in", "unsupported")
    settings = DataSettings(
        model=info["model"],
        digest=engine.generate(probe[:1], max_tokens=1).result().raw["replay"]["digest"],
        prompts=questions.fingerprint,
        seed=flags.seed,
        answer_tokens=flags.answer_tokens,
        context=flags.context,
        layers=[*_taps(flags.layers, info["layers"]), info["layers"]],
        width=info["width"],
    )
    folder.bind(settings)
    if not flags.data_only:
        from ._target import read_target

        target = read_target(engine, folder, probe[:2])

    seconds = flags.minutes * 60
    # The drafter has 16 * width**2 weights. Two checkpoints of 8 bytes each and the result coexist.
    spare_bytes = 16 * 18 * settings.width**2 + 2 * flags.vocabulary * settings.width
    goal = DataGoal(flags.tokens, _DATA_SHARE * seconds, spare_bytes)
    engines = [engine, *(stack.enter_context(_load(flags, console)) for _ in range(flags.jobs - 1))]
    shards = Collection(folder, settings, questions, goal, console).run(engines, 3 * flags.parallel)
    for each in engines:
        each.close()
    if flags.data_only:
        console.say(f"The data is in {folder.path}. To train, leave out --data-only.")
        return

    import torch

    from ._dataset import read_texts
    from ._training import Training, TrainingGoal

    keep_freed_memory()
    torch.set_num_threads(info["options"]["threads"] * flags.jobs)
    left = seconds - min(folder.data_seconds, goal.seconds)
    texts, held_out = (
        read_texts(folder, shards),
        read_texts(folder, range(questions.held_out_shards)),
    )
    plan = TrainingGoal(flags.epochs, left, flags.vocabulary)
    report = Training(folder, settings, target, texts, held_out, plan, device, console).run(
        flags.output
    )
    write_json(
        flags.output / "report.json", {"data_seconds": round(folder.data_seconds), **report}, 2
    )
    console.say(f"The drafter is in {flags.output}. Give that folder to lockstep as -md.")
    console.say(f"{folder.path} holds your prompts, so leave it out if you publish the drafter.")


def main(arguments: Sequence[str] | None = None) -> None:
    flags = _parse_arguments(arguments)
    needed = () if flags.data_only else ("torch", "gguf", "safetensors")
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        sys.exit(
            f"error: {missing[0]} is not installed; install lockstep-llm with its `train` extra"
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console()
    try:
        with ExitStack() as stack:
            _run(flags, console, stack)
    except KeyboardInterrupt:
        console.say("Stopped. The same command resumes.")
        sys.exit(130)
    except (Error, OSError, MemoryError, RuntimeError) as error:
        console.say(f"error: {str(error) or 'out of memory'}")
        sys.exit(1)


if __name__ == "__main__":
    main()
