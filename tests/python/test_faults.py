"""The program, with its allocations, file calls and thread starts failing in turn.

tests/faults does the same for the library, and builds the library that is preloaded here.
"""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

RESOURCES = ["memory", "files", "threads"]
SIDES = ["main thread", "other threads"]
NEVER = 2**64 - 1

# How many to try of the allocations for the command line and for the load, which tests/faults
# covers in full. A count, so that the sweep does not grow with each new flag.
START_SAMPLE = 100


@pytest.fixture(scope="module")
def with_fault(lockstep):
    """Gives the environment for a run whose call of this index fails."""
    library = lockstep.path.with_name("libpreloaded_faults.so")
    if not library.exists():
        pytest.skip(f"{library} is not built; a sanitized build has none")

    def environment(resource, side, index, lasts=False):
        fault = f"{RESOURCES.index(resource)} {SIDES.index(side)} {index} {int(lasts)}"
        return {"LD_PRELOAD": library, "FAULT": fault}

    return environment


def trace(lockstep, arguments, environment):
    """The number of calls that came before each event of a run without a fault."""
    lines = lockstep(*arguments, env=environment | {"FAULT_TRACE": 1}).stderr.splitlines()
    events = [line.split(" ", 2) for line in lines if line.startswith("trace ")]
    return {event: int(count) for _, count, event in reversed(events)}


class Batch:
    """Two requests, and a third whose result an earlier run has stored."""

    def __init__(self, lockstep, tiny, folder):
        self.lockstep = lockstep
        self.folder = folder
        self.model, self.requests = folder / "tiny.gguf", folder / "requests.jsonl"
        lockstep("convert", tiny, self.model)
        rows = [
            {"custom_id": text, "url": "/v1/completions", "body": {"prompt": text, "max_tokens": 1}}
            for text in "abc"
        ]
        self.requests.write_text("".join(json.dumps(row) + "\n" for row in rows))
        self.expected = self.run("first", b"")[1]
        self.start = self.expected.splitlines(keepends=True)[0]

    def arguments(self, name, before):
        (self.folder / name).write_bytes(before)
        files = ["-m", self.model, "-i", self.requests, "-o", self.folder / name]
        return ["batch", *files, "-t", 1, "-c", 64, "-b", 16, "--draft", "off"]

    def run(self, name, before, **options):
        done = self.lockstep(*self.arguments(name, before), timeout=120, **options)
        after = (self.folder / name).read_bytes()
        (self.folder / name).unlink()
        return done, after


@pytest.fixture(scope="module")
def batch(lockstep, tiny, tmp_path_factory):
    return Batch(lockstep, tiny, tmp_path_factory.mktemp("batch"))


@pytest.mark.parametrize("lasts", [False, True], ids=["once", "lasting"])
@pytest.mark.parametrize(
    ("resource", "side"),
    [(resource, side) for resource in RESOURCES[:2] for side in SIDES] + [("threads", SIDES[0])],
)
def test_a_batch_is_right_or_fails_and_resumes(lockstep, batch, with_fault, resource, side, lasts):
    events = trace(
        lockstep, batch.arguments("traced", batch.start), with_fault(resource, side, NEVER)
    )
    indexes = range(events["exit"])
    if (resource, side) == ("memory", "main thread"):
        before_load = range(events[str(batch.requests)], events[str(batch.model)])
        start = indexes[: events["thread"] : events["thread"] // START_SAMPLE]
        indexes = sorted({*start, *before_load, *indexes[events["thread"] :]})
    # Each fault costs a whole process, so the sample of tests/faults applies here too.
    sample = int(os.environ.get("LOCKSTEP_FAULT_SAMPLE", 0))
    if resource == "memory" and sample > 0:
        stride = len(indexes) // sample + 1
        indexes = indexes[lasts * (stride // 2) :: stride]

    def attempt(index):
        environment = with_fault(resource, side, index, lasts)
        done, written = batch.run(f"out-{index}", batch.start, env=environment, status=None)
        context = f"call {index} failed; exit status {done.returncode}: {done.stderr}"
        assert written.startswith(batch.start), context
        assert batch.expected.startswith(written), context
        if done.returncode == 0:
            assert written == batch.expected, context
        else:
            assert done.returncode == 1, context
            assert done.stderr.splitlines()[-1].startswith("error: "), context
        return written if done.returncode != 0 else None

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        leftovers = set(pool.map(attempt, indexes)) - {None}
    # The engine repeats a pass that failed, so one failed read of the model stops no batch.
    assert bool(leftovers) == (lasts or (resource, side) != ("files", "other threads"))
    for written in leftovers:
        assert batch.run("resumed", written)[1] == batch.expected


@pytest.mark.parametrize("before", [None, b"GGUF\3\0\0\0 of old"], ids=["new", "replacing"])
@pytest.mark.parametrize(
    ("number", "has_tmpfile"),
    [
        (signal.SIGKILL, True),
        (signal.SIGTERM, True),
        (signal.SIGHUP, False),
        (signal.SIGINT, False),
    ],
)
def test_a_signal_leaves_no_temporary_file(
    lockstep, batch, with_fault, tmp_path, before, number, has_tmpfile
):
    out = tmp_path / "out.gguf"
    arguments = ["convert", batch.model, out, "-t", 1]
    file_system = {} if has_tmpfile else {"FAULT_NO_TMPFILE": 1}

    def reset():
        out.unlink(missing_ok=True)
        if before:
            out.write_bytes(before)

    reset()
    calls = trace(lockstep, arguments, with_fault("files", SIDES[0], NEVER) | file_system)["exit"]
    whole = out.read_bytes()
    leftovers = []
    for index in sorted({*range(0, calls, 9), *range(calls - 8, calls)}):
        reset()
        fault = with_fault("files", SIDES[0], index) | {"FAULT_SIGNAL": int(number)}
        assert lockstep(*arguments, env=fault | file_system, status=None).returncode != 0
        assert (out.read_bytes() if out.exists() else None) in (before, whole)
        for path in set(tmp_path.iterdir()) - {out}:
            leftovers.append(path.read_bytes())
            path.unlink()
    # To replace a file, the finished one must have a name of its own for one call.
    assert leftovers == ([whole] if before and number == signal.SIGKILL else [])
