"""Plugs in llguidance, for grammars in its Lark syntax. It needs `pip install llguidance`.

python examples/llguidance_constraint.py [MODEL]
"""

import sys
from collections.abc import Callable

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

import lockstep


class Vocabulary:
    """A tokenizer in the form that llguidance reads."""

    def __init__(self, tokenizer: lockstep.Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.tokens = [tokenizer.piece(token) for token in range(len(tokenizer))]
        self.special_token_ids = sorted(tokenizer.control_tokens)
        self.bos_token_id = tokenizer.bos
        self.eos_token_id = min(tokenizer.end_tokens)

    def __call__(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special=False, parse_special=False)


class Guidance(lockstep.Constraint):
    def __init__(self, matcher: LLMatcher) -> None:
        self.matcher = matcher
        self.check()

    def check(self) -> None:
        if self.matcher.is_error():
            raise ValueError(self.matcher.get_error())

    def clone(self) -> "Guidance":
        return Guidance(self.matcher.deep_copy())

    def fill_mask(self, mask: NDArray[np.uint32]) -> None:
        words = np.frombuffer(self.matcher.compute_bitmask(), np.uint32)[: len(mask)]
        self.check()
        mask[: len(words)] = words

    def accept(self, token: int) -> None:
        self.matcher.consume_token(token)
        self.check()

    def forced_bytes(self) -> bytes:
        return self.matcher.compute_ff_bytes()


def llguidance(tokenizer: lockstep.Tokenizer) -> Callable[[str], Guidance]:
    vocabulary = LLTokenizer(
        TokenizerWrapper(Vocabulary(tokenizer)), eos_token=sorted(tokenizer.end_tokens)
    )
    return lambda grammar: Guidance(LLMatcher(vocabulary, grammar, log_level=0))


GRAMMAR = """%llguidance
start: "The capital is " NAME "."
NAME: /[A-Z][a-z]{2,12}/
"""


def main() -> None:
    engine = lockstep.Engine(*sys.argv[1:2])
    engine.add_constraint("llguidance", llguidance(engine.tokenizer))
    answer = engine.chat("What is the capital of France?", grammar=GRAMMAR, temperature=0)
    print(answer.result().content)


if __name__ == "__main__":
    main()
