"""Constraints that are written in Python, with llguidance as the example."""

import gc
import re
import weakref

import pytest
from http_server import wait_for
from llguidance_constraint import llguidance

import lockstep as ls

PATTERN = "(red|green)-[0-9]{3,8}[a-f]"


@pytest.fixture(scope="module")
def engine(tiny):
    engine = ls.Engine(tiny, threads=1, context_length=256)
    engine.add_constraint("llguidance", llguidance(engine.tokenizer))
    return engine


@pytest.mark.parametrize("seed", range(5))
def test_llguidance_constrains_alike_with_and_without_drafts(engine, seed):
    params = {"grammar": f"%llguidance\nstart: /{PATTERN}/", "seed": seed}
    plain = engine.chat("a", draft="off", **params).result()
    assert re.fullmatch(PATTERN, plain.content) and plain.finish_reason == "stop"
    assert engine.chat("a", prediction=plain.tokens, **params).result() == plain


def test_its_refusal_reaches_the_caller(engine):
    with pytest.raises(ls.Error, match="ValueError.*missing"):
        engine.chat("a", grammar="%llguidance\nstart: missing")


class Countdown(ls.Constraint):
    """Allows the token `left`, down to 40."""

    alive = weakref.WeakSet()

    def __init__(self, left):
        self.left = int(left)
        self.alive.add(self)

    def clone(self):
        return Countdown(self.left)

    def fill_mask(self, mask):
        if self.left == 50:
            raise LookupError("no fifty")
        token = 2 if self.left < 40 else self.left
        mask[token // 32] = 1 << token % 32

    def accept(self, token):
        self.left -= 1


def test_an_exception_fails_its_own_request_and_no_state_is_left(engine):
    engine.add_constraint("countdown", Countdown)
    failing, working = (engine.generate("a", grammar=f"%countdown {n}") for n in (53, 43))
    with pytest.raises(ls.Error, match="LookupError: no fifty"):
        failing.result()
    assert working.result().tokens == [43, 42, 41, 40, 2]
    del failing, working
    gc.collect()
    wait_for(lambda: not Countdown.alive)
