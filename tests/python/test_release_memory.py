"""Giving memory back when the system asks."""

import mmap
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import lockstep as ls

MIB = 2**20


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
@pytest.mark.skipif(bool(os.environ.get("LOCKSTEP_SANITIZED")), reason="shadow memory is resident")
@pytest.mark.parametrize("beside_a_branch", [False, True])
def test_resident_memory_falls_by_about_what_is_reported(tiny, beside_a_branch):
    with ls.Engine(tiny, threads=1) as engine:

        def answer(index):
            return engine.generate([10 + index] * 512, seed=1, max_tokens=2).result()

        first = answer(0)
        engine.release_memory()
        # A sequence that stays keeps the pool's blocks mapped, so pages must go one by one.
        branches = engine.branches()
        if beside_a_branch:
            branches.create().decode([5, 6, 7])
        for index in range(40):
            answer(index)
        cached = engine.status()["state_bytes"]
        before = resident_bytes()
        released = engine.release_memory()
        assert released > cached > 8 * MIB
        assert before - resident_bytes() > released / 2
        again = answer(0)
        assert again == first and again.timings["cache_n"] == 0


def test_an_embedder_gives_the_same_bits_while_its_memory_is_released(fixtures):
    texts = ["the water boils " * 3] * 50
    with ls.Embedder(fixtures / "embedders/bert", threads=1) as embedder:
        expected = embedder.embed(texts)
        assert embedder.release_memory() > 0
        assert embedder.release_memory() == 0
        done = threading.Event()

        def release():
            while not done.is_set():
                embedder.release_memory()

        system = threading.Thread(target=release)
        system.start()
        try:
            found = [embedder.embed(texts) for _ in range(3)]
        finally:
            done.set()
            system.join()
        assert all(np.array_equal(one, expected) for one in found)
