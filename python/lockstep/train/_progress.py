"""Keeps the time, and tells the user how a run is going."""

import sys
import threading
import time

from typing_extensions import Self


class Stopwatch:
    """Counts the seconds in which the process runs, so a pause or a sleep uses up no budget."""

    _TICK = 0.25
    _LONGEST_GAP = 5.0  # A longer wait for a tick means that the process was stopped.

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds = seconds
        self._last = time.monotonic()
        self._lock = threading.Lock()
        self._ended = threading.Event()

    def read(self) -> float:
        with self._lock:
            now = time.monotonic()
            if now - self._last < self._LONGEST_GAP:
                self._seconds += now - self._last
            self._last = now
            return self._seconds

    def _tick(self) -> None:
        while not self._ended.wait(self._TICK):
            self.read()

    def __enter__(self) -> Self:
        threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


class Console:
    """Writes to stderr. A terminal gets one line of progress, and a log a line now and then."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._shown = 0  # characters of the line of progress
        self._next_time = 0.0

    def say(self, text: str) -> None:
        self._write(text, "\n")
        self._next_time = 0.0

    def progress(self, stage: str, fraction: float, seconds_left: float | None, text: str) -> None:
        if time.monotonic() < self._next_time:
            return
        self._next_time = time.monotonic() + (0.5 if self._is_terminal else 30)
        left = "" if seconds_left is None else f", {duration(max(seconds_left, 0))} left"
        line = f"{stage} {min(fraction, 1):4.0%}: {text}{left}"
        self._write(line, "\r" if self._is_terminal else "\n")

    def _write(self, text: str, end: str) -> None:
        print(text.ljust(self._shown), end=end, file=sys.stderr, flush=True)
        self._shown = len(text) if end == "\r" else 0
