"""Generating through the Python package, held to the program."""

import asyncio
import gc
import itertools
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pydantic
import pytest
import thinking_caller
from http_server import PATIENCE, wait_for

import lockstep as ls

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
BRIEF = {"seed": 5, "max_tokens": 24, "ignore_eos": True}
ENDLESS = {"ignore_eos": True, "ctx_shift": True}


@pytest.fixture(scope="module")
def engine(tiny):
    with ls.Engine(tiny, threads=1, context_length=256) as loaded:
        yield loaded


def wait_until_idle(engine):
    wait_for(lambda: engine.status()["running"] + engine.status()["waiting"] == 0)


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_it_gives_the_tokens_of_the_program(lockstep, tiny, engine):
    flags = ["run", "-m", tiny, "-c", 256, "--seed", 5, "-n", 24, "--ignore-eos", "héllo"]
    chat, raw = lockstep.json(*flags), lockstep.json(*flags, "--raw")
    result = engine.chat("héllo", **BRIEF).result()
    assert (result.tokens, result.content) == (chat["tokens"], chat["content"])
    assert (result.seed, result.finish_reason) == (5, "length")
    assert engine.generate("héllo", **BRIEF).result().tokens == raw["tokens"] != chat["tokens"]
    assert engine.generate(np.array(engine.apply_template("héllo")), **BRIEF).result().tokens == (
        result.tokens
    )
    assert engine.verify(result) and engine.verify(raw)
    assert not engine.verify(raw | {"tokens": chat["tokens"]})
    assert ls.__version__ in lockstep("--version").stdout


def test_chunks_add_up_to_each_choice_in_a_thread_and_in_a_task(engine):
    generation = engine.chat("a", n=3, **BRIEF)
    chunks, results = list(generation), generation.results()
    assert len({result.content for result in results}) == 3
    for index, result in enumerate(results):
        own = [chunk for chunk in chunks if chunk.index == index]
        assert "".join(chunk.content for chunk in own) == result.content
        assert sum((chunk.tokens for chunk in own), []) == result.tokens
        assert [chunk.finished for chunk in own] == [False] * (len(own) - 1) + [True]
    assert pickle.loads(pickle.dumps(results)) == results

    async def stream():
        return "".join([chunk.content async for chunk in engine.chat("a", **BRIEF)])

    async def together():
        return await asyncio.gather(stream(), engine.chat("a", **BRIEF), stream())

    assert asyncio.run(together()) == [results[0].content, results[0], results[0].content]


def test_batches_and_threads_change_no_answer(engine):
    prompts = [f"prompt {number}" for number in range(300)]
    params = BRIEF | {"max_tokens": 3}
    alone = [engine.chat(prompt, **params).result() for prompt in prompts]
    assert list(engine.chat_batch(prompts, **params)) == alone
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda text: engine.chat(text, **params).result(), prompts)) == alone

    async def collect():
        return [result async for result in engine.chat_batch(iter(prompts), **params)]

    assert asyncio.run(collect()) == alone


def test_a_batch_reads_its_input_lazily_and_stops_with_its_loop(engine):
    results = engine.generate_batch(map(str, itertools.count()), **BRIEF)
    assert next(iter(results)) == engine.generate("0", **BRIEF).result()
    wait_until_idle(engine)


def test_a_batch_gives_what_came_before_a_bad_request_and_names_that(engine):
    results = iter(engine.generate_batch(["a", "b", "long " * 300, "c"], n=2, **BRIEF))
    assert len(list(itertools.islice(results, 4))) == 4
    with pytest.raises(ls.Error, match="request 2: .*256") as caught:
        next(results)
    assert caught.value.kind == "limit_exceeded"


@dataclass
class Pet:
    kind: Literal["cat", "dog"]
    age: Annotated[int, pydantic.Field(ge=0, le=30)]


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(pattern="^[a-z]{1,5}$")
    pets: list[Pet] = pydantic.Field(min_length=1, max_length=2)


def test_a_model_with_random_weights_fills_a_pydantic_model(engine):
    params = {"seed": 1, "json_max_whitespace": 0}
    owners = [result.parsed for result in engine.chat_batch(list("abcdef"), schema=Owner, **params)]
    assert [type(owner.pets[0]) for owner in owners] == [Pet] * 6
    assert engine.generate("a", schema=bool, seed=1).result().parsed in (True, False)
    assert engine.chat("a", json_schema={"const": [1]}, seed=1).result().parsed == [1]
    with pytest.raises(ls.Error, match="finish_reason is length"):
        _ = engine.chat("a", schema=Owner, max_tokens=3, seed=1).result().parsed


def test_a_function_is_a_tool(scripted):
    def add(a: Literal[1, 2], b: Literal[3, 4]) -> dict:
        """Adds two numbers."""
        return {"sum": a + b}

    model = scripted(*thinking_caller.SCRIPT)
    engine = ls.Engine(model, chat_template=thinking_caller.TEMPLATE, threads=1)
    messages = [{"role": "user", "content": "2 + 3"}]
    generation = engine.chat(messages, tools=[add], temperature=0)
    chunks, result = list(generation), generation.result()
    (call,) = result.tool_calls
    assert (result.reasoning_content, result.content) == ("Two and three", "Sure.")
    assert (result.finish_reason, call.name) == ("tool_calls", "add")
    assert "".join(chunk.reasoning_content for chunk in chunks) == result.reasoning_content
    deltas = [delta for chunk in chunks for delta in chunk.tool_calls]
    assert (deltas[0].id, "".join(d.arguments for d in deltas)) == (call.id, call.arguments)

    answer = ls.call_tool(call, [add])
    assert (answer["tool_call_id"], json.loads(answer["content"])) == (call.id, {"sum": 5})
    next_turn = engine.apply_template([*messages, result.message, answer], tools=[add])
    assert all(part in engine.tokenizer.decode(next_turn) for part in ["Adds two", '{"sum":5}'])
    with pytest.raises(ls.Error, match="'add'"):
        ls.call_tool(call, [print])
    with pytest.raises(pydantic.ValidationError):
        ls.call_tool(ls.ToolCall("1", "add", '{"a": 9, "b": 3}'), [add])


def test_the_typed_names_are_those_of_the_library(engine, caplog):
    settings = engine.generate("a", max_tokens=1).result().raw["generation_settings"]
    theirs = {name.replace(".", "_") for name in settings}
    assert set(ls.Params.__annotations__) ^ theirs == {"max_tokens", "n", "return_tokens"}
    assert set(engine.info["options"]) == {"model", *ls.EngineOptions.__annotations__}
    result = engine.generate("a", max_tokens=1, speculative_n_max=3).result()
    assert result.raw["generation_settings"]["speculative.n_max"] == 3
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda e: e.chat("a", temprature=1), TypeError, "did you mean 'temperature'"),
        (lambda e: e.generate("a", tool_choice="none"), TypeError, "tool_choice"),
        (lambda e: e.chat("a", top_p=-1), ls.Error, "top_p"),
        (lambda e: e.chat("a", top_p=float("nan")), ValueError, "JSON"),
        (lambda e: e.chat("a", grammar="root ::= nothing"), ls.Error, "nothing"),
        (lambda e: e.chat("a", schema=Pet, json_schema={}), TypeError, "not both"),
        (lambda e: e.chat("\ud800"), ls.Error, "surrogate"),
        (lambda e: e.generate([10**6]), ls.Error, "1000000"),
        (lambda e: e.generate(b"a"), TypeError, "bytes"),
        (lambda e: e.chat_batch("abc"), TypeError, "single string"),
        (lambda e: e.load_session("a\0b"), ls.Error, "NUL"),
        (lambda e: pickle.dumps(e), TypeError, "pickled"),
        (lambda e: ls.Engine("/no/such/model.gguf"), ls.Error, "/no/such/model.gguf"),
        (lambda e: ls.Engine("/no/such/model.gguf", thread=1), ls.Error, "thread"),
    ],
)
def test_a_mistake_is_named_and_the_engine_goes_on(engine, call, error, message):
    with pytest.raises(error, match=message):
        call(engine)
    assert len(engine.chat("a\0b", **BRIEF).result().tokens) == 24


def test_a_session_restores_the_cache(engine, tmp_path):
    prompt = engine.tokenizer.encode("once upon a time " * 5)
    first = engine.generate(prompt, **BRIEF).result()
    engine.save_session(tmp_path / "séance", prompt)
    engine.clear_cache()
    assert engine.load_session(tmp_path / "séance") == prompt
    again = engine.generate(prompt, **BRIEF).result()
    assert again == first and again.timings["cache_n"] >= len(prompt) - 1


def test_each_way_of_letting_go_stops_the_work(engine):
    with engine.chat("a", **ENDLESS) as generation:
        next(generation)
    assert generation.result().finish_reason == "cancelled"
    for _ in engine.chat("a", **ENDLESS):
        break
    wait_until_idle(engine)

    async def give_up(generation):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(generation, 0.01)
        return await generation

    gc.collect()  # Or a socket that an earlier test left could be closed between the two counts.
    descriptors = len(os.listdir("/proc/self/fd"))
    assert asyncio.run(give_up(engine.chat("a", **ENDLESS))).finish_reason == "cancelled"
    assert len(os.listdir("/proc/self/fd")) == descriptors


def test_tasks_share_two_descriptors_and_outlast_those_that_are_cancelled(tiny):
    async def stream(generation):
        return [token async for chunk in generation for token in chunk.tokens]

    async def crowd(engine):
        before = len(os.listdir("/proc/self/fd"))
        endless = [asyncio.ensure_future(engine.chat("a", **ENDLESS)) for _ in range(2)]
        queued = [asyncio.create_task(stream(engine.chat("a", **BRIEF))) for _ in range(50)]
        await asyncio.sleep(0.01)
        assert len(os.listdir("/proc/self/fd")) <= before + 2
        for task in endless + queued[:10]:
            task.cancel()
        return await asyncio.wait_for(asyncio.gather(*queued[10:]), PATIENCE)

    with ls.Engine(tiny, threads=1, context_length=256, parallel=2) as engine:
        assert asyncio.run(crowd(engine)) == [engine.chat("a", **BRIEF).result().tokens] * 40


def test_a_task_that_is_cancelled_loses_no_chunk(engine):
    async def interrupted(turns):
        listener = asyncio.ensure_future(engine.chat("b", **ENDLESS))
        generation, tokens = engine.chat("a", **ENDLESS), []

        async def stream():
            async for chunk in generation:
                tokens.extend(chunk.tokens)

        task = asyncio.create_task(stream())
        while not tokens:
            await asyncio.sleep(0)
        for _ in range(turns):
            await asyncio.sleep(0)
            time.sleep(0.001)  # so that a chunk is ready in each turn of the loop
        task.cancel()
        listener.cancel()
        await asyncio.wait([task, listener])
        await stream()
        return tokens, generation.result().tokens

    for turns in range(12):
        streamed, whole = asyncio.run(interrupted(turns))
        assert streamed == whole


def test_other_threads_run_during_a_wait_and_ctrl_c_ends_it(engine):
    generation = engine.chat("a", **ENDLESS)
    # The delay lets this thread reach the wait on a busy machine.
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        generation.result()
    assert generation.result().finish_reason == "cancelled"


def test_a_load_reports_progress_and_can_be_stopped(tiny):
    reports = []
    ls.Engine(tiny, on_progress=reports.append).close()
    assert reports[-1].stage == "load" and reports[-1].done == reports[-1].total > 0
    with pytest.raises(ZeroDivisionError):
        ls.Engine(tiny, on_progress=lambda _: 1 / 0)


def test_closing_an_engine_cancels_its_requests(tiny):
    with ls.Engine(tiny, threads=1, context_length=64) as engine:
        generation = engine.chat("a", **ENDLESS)
    assert generation.result().finish_reason == "cancelled"
    with pytest.raises(ls.Error, match="closed"):
        engine.chat("a")


def test_python_can_fork_and_exit_while_the_engine_calls_back(tiny):
    script = """if True:
        import os, sys, warnings, lockstep
        class Anything(lockstep.Constraint):
            clone = lambda self: self
            fill_mask = lambda self, mask: mask[1:].fill(0xFFFFFFFF)
            accept = lambda self, token: None
        engine = lockstep.Engine(sys.argv[1], threads=2, context_length=64)
        engine.add_constraint("any", lambda _: Anything())
        generation = engine.chat("a", grammar="%any", ctx_shift=True)
        next(generation)
        warnings.simplefilter("ignore")
        if os.fork() == 0:
            try:
                engine.chat("a")
            except lockstep.Error as error:
                print(error)
        else:
            print(os.wait()[1])
    """
    assert python("-c", script, tiny).endswith("load it in the child process\n0\n")


def test_a_child_can_load_whatever_its_parent_was_doing(fixtures):
    script = """if True:
        import os, signal, sys, threading, warnings, lockstep
        warnings.simplefilter("ignore")
        load = lambda: lockstep.Embedder(sys.argv[1], threads=1).close()
        load()
        done = threading.Event()
        def keep_loading():
            while not done.is_set():
                load()
        threading.Thread(target=keep_loading).start()
        statuses = set()
        for _ in range(40):
            if os.fork() == 0:
                signal.alarm(60)
                load()
                os._exit(0)
            statuses.add(os.wait()[1])
        done.set()
        print(statuses)
    """
    assert python("-c", script, fixtures / "embedders/bert") == "{0}\n"


def test_a_thread_can_load_after_the_main_one_has_ended(tiny):
    script = """if True:
        import sys, threading, lockstep
        def work():
            threading.main_thread().join()
            print(lockstep.Engine(sys.argv[1]).generate("a", max_tokens=0).result().tokens)
        threading.Thread(target=work).start()
    """
    assert python("-c", script, tiny) == "[]\n"


def test_the_examples(small_gguf):
    answer, city, call = python(EXAMPLES / "hello.py", small_gguf).splitlines()[-3:]
    assert "Paris" in answer and city.startswith("City(name=")
    assert call.startswith("temperature {") and call.endswith("°C")
    guided = python(EXAMPLES / "llguidance_constraint.py", small_gguf)
    assert guided == "The capital is Paris.\n"
