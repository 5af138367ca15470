"""The work folder, from which a run resumes. Each file in it appears whole or not at all.

settings.json     what the data depends on, and the version of this layout
answers/N.json    a shard's tokens
states/N.bin      their hidden states, as _states.py packs them
data.json         the seconds that those took
embedding.npy     the target's own weights, as _target.py reads them
head.npy
soft_cap.npy
checkpoint.pt     the state of training
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO

from typing_extensions import Self

from .._abi import Json
from .._error import Error
from ._answers import Sample

VERSION = 1


@dataclass(frozen=True)
class DataSettings:
    model: str  # only for messages, as the same weights may go by several names
    digest: str
    prompts: str  # a hash, or "own" if the model writes them
    seed: int
    answer_tokens: int
    context: int
    layers: list[int]  # the three that the drafter reads, and then the final state
    width: int


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object, indent: int | None = None) -> None:
    with whole_file(path) as file:
        file.write(json.dumps(value, indent=indent).encode() + b"\n")


def damaged(path: Path, why: object) -> Error:
    return Error(f"{path} is damaged ({why}); delete it to have it made again", "invalid_file")


def _read_object(path: Path, **kinds: Any) -> Json:
    try:
        value = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise damaged(path, error) from None
    for name, kind in kinds.items():
        if not isinstance(value, dict) or not isinstance(value.get(name), kind):
            raise damaged(path, f"it has no {name!r}")
    return dict(value)


class WorkFolder:
    """One run at a time has it open."""

    def __init__(self, output: Path) -> None:
        self.path = output / "work"
        if output.exists() and not (self.path / "lock").exists():
            if not output.is_dir():
                raise Error(f"{output} is not a folder")
            # A kill may have left only the empty work folder.
            if any(entry != self.path for entry in output.rglob("*")):
                raise Error(f"{output} has other files, and no run to resume; name a new folder")
        # The prompts may be private, and the folder around this one is what gets published.
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        # SQLite's is the one lock in the standard library that every system frees after a kill.
        try:
            self._lock = sqlite3.connect(self.path / "lock", timeout=0, isolation_level=None)
        except sqlite3.Error as error:
            raise Error(f"cannot write in {self.path} ({error})", "io") from None
        try:
            self._lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            self._lock.close()
            raise Error(f"another run is using {output} ({error})", "io") from None
        for name in ("answers", "states"):
            (self.path / name).mkdir(exist_ok=True)
        (self.path / ".gitignore").write_text("*\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def bind(self, settings: DataSettings) -> None:
        """Records the settings of a new run, and holds a resumed one to them."""
        path = self.path / "settings.json"
        wanted = {"version": VERSION, **asdict(settings)}
        if not path.exists():
            write_json(path, wanted, 2)
        stored = _read_object(path, version=int)
        if stored["version"] != VERSION:
            raise Error(
                f"{self.path} has version {stored['version']}, and this release reads {VERSION}",
                "unsupported",
            )
        if stored != wanted and not any(self.read_answers(shard)[0] for shard in self.shards()):
            # There is nothing to lose, and the first run may have failed for one of its settings.
            for pattern in ("states/*.bin", "answers/*.json", "*.npy", "data.json"):
                for stale in list(self.path.glob(pattern)):
                    stale.unlink()
            write_json(path, wanted, 2)
            return
        advice = "resume it as it was started, or name a new folder"
        if stored.get("digest") != settings.digest:
            raise Error(
                f"{self.path} holds the answers of {stored.get('model')}, and {settings.model} has "
                f"other weights or another quantisation; {advice}"
            )
        if stored.get("prompts") != settings.prompts:
            raise Error(f"{self.path} holds the answers to other prompts; {advice}")
        for name, value in asdict(settings).items():
            if name != "model" and stored.get(name) != value:
                was = f"{name.replace('_', ' ')} {stored.get(name)}, not {value}"
                raise Error(f"{self.path} was started with {was}; {advice}")

    def shards(self) -> list[int]:
        """Those that have answers. Other files, such as a copy that a sync made, are not shards."""
        names = (path.stem for path in (self.path / "answers").glob("*.json"))
        return sorted(int(name) for name in names if name.isdecimal())

    def answers_path(self, shard: int) -> Path:
        return self.path / "answers" / f"{shard:06}.json"

    def states_path(self, shard: int) -> Path:
        return self.path / "states" / f"{shard:06}.bin"

    def write_answers(self, shard: int, samples: list[Sample], too_long: int) -> None:
        value = {"too_long": too_long, "samples": [asdict(sample) for sample in samples]}
        write_json(self.answers_path(shard), value)

    def read_answers(self, shard: int) -> tuple[list[Sample], int]:
        """Also gives the number of prompts that were too long to answer."""
        value = _read_object(self.answers_path(shard), samples=list, too_long=int)
        try:
            return [Sample(**sample) for sample in value["samples"]], value["too_long"]
        except TypeError as error:
            raise damaged(self.answers_path(shard), error) from None

    @property
    def data_seconds(self) -> float:
        path = self.path / "data.json"
        return _read_object(path, seconds=(int, float))["seconds"] if path.exists() else 0.0

    @data_seconds.setter
    def data_seconds(self, seconds: float) -> None:
        write_json(self.path / "data.json", {"seconds": seconds})
