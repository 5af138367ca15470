"""EAGLE-3's network, arranged to run many drafts of a batch at once."""

import math
from collections.abc import Generator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ._dataset import Batch

HEAD_SIZE = 64
ROPE_BASE = 1_000_000.0
NORM_EPSILON = 1e-6


@dataclass(frozen=True)
class Shape:
    width: int
    heads: int
    feed_forward: int

    @classmethod
    def for_width(cls, width: int) -> "Shape":
        """Each head has keys and values of its own, since only the values carry the new token."""
        heads = max(n for n in range(1, max(width // HEAD_SIZE, 1) + 1) if width % n == 0)
        return cls(width, heads, 2 * width)


def _normalise(x: Tensor, weight: Tensor) -> Tensor:
    scale = torch.rsqrt(
        torch.linalg.vector_norm(x, dim=-1, keepdim=True) ** 2 / x.shape[-1] + NORM_EPSILON
    )
    return x * scale * weight


def _rotate(x: Tensor, positions: Tensor) -> Tensor:
    """RoPE on [rows, heads, HEAD_SIZE], in the layout of transformers' Llama."""
    steps = torch.arange(0, HEAD_SIZE, 2, device=x.device) / HEAD_SIZE
    angles = positions[:, None, None] * ROPE_BASE**-steps
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    low, high = x.chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


class Network(nn.Module):
    """Its result is the target's final state divided by `final_scale`, as nearly as it can."""

    tap_scale: Tensor
    final_scale: Tensor

    def __init__(self, shape: Shape, dtype: torch.dtype) -> None:
        """`dtype` is that of the products. The weights and the residual sum have 32 bits."""
        super().__init__()
        self.shape = shape
        self.dtype = dtype
        width, inner = shape.width, shape.heads * HEAD_SIZE

        def noise(rows: int, columns: int, gain: float = 1.0) -> Tensor:
            return torch.randn(rows, columns) * (gain / math.sqrt(columns))

        # The fused state starts as the last tap, which is the most like the network's own result.
        fc = noise(width, 3 * width, 0.3)
        fc[:, -width:] += torch.eye(width)
        # A row's own token reaches the result only through attention. So the values start as the
        # embedding, and equal queries and keys make a row attend to itself: in half of the heads
        # almost wholly.
        query = noise(inner, 2 * width, 0.66)
        query[: inner // 2] *= 1.67
        value = noise(inner, 2 * width, 0.2)
        value[:, :width] += torch.eye(inner, width)
        matrices = {
            "fc": fc * 0.5,
            "q_proj": query,
            "k_proj": query.clone(),
            "v_proj": value,
            "o_proj": torch.zeros(width, inner),
            "gate_proj": noise(shape.feed_forward, width),
            "up_proj": noise(shape.feed_forward, width),
            "down_proj": torch.zeros(width, shape.feed_forward),
        }
        self.matrices = nn.ParameterDict(matrices)
        names = "input_layernorm", "hidden_norm", "post_attention_layernorm", "norm"
        self.norms = nn.ParameterDict({name: torch.ones(width) for name in names})
        nn.init.constant_(self.norms["norm"], 0.4)  # Much of a state cannot be foreseen.
        self.register_buffer("tap_scale", torch.ones(3 * width))
        self.register_buffer("final_scale", torch.ones(width))

    def calibrate(self, batch: Batch) -> None:
        """Gives every channel the same size. In the target, a few are far larger than the rest."""
        for scale, states in (
            (self.tap_scale, batch.taps[batch.rows]),
            (self.final_scale, batch.finals),
        ):
            sizes = states.square().mean(0).sqrt()
            scale.copy_(sizes.clamp(min=0.1 * float(sizes.median()) + 1e-12))

    def drafts(self, batch: Batch) -> Generator[tuple[Tensor, Tensor], Tensor, None]:
        """Starts a draft at each row of the answers, and yields a pair for each depth: the answer
        row that each draft has come to, and its result there. Send a mask of the drafts that are to
        go on with the text's own next token. It ends when none is left."""
        weights = {name: matrix.to(self.dtype) for name, matrix in self.matrices.items()}

        def project(name: str, x: Tensor) -> Tensor:
            return functional.linear(x.to(self.dtype), weights[name])

        def heads(name: str, x: Tensor) -> Tensor:
            return project(name, x).unflatten(1, (-1, HEAD_SIZE))

        embeddings = _normalise(batch.embeddings.float(), self.norms["input_layernorm"]).to(
            self.dtype
        )

        def read(x: Tensor, rows: Tensor | slice) -> tuple[Tensor, Tensor, Tensor]:
            hidden = _normalise(x, self.norms["hidden_norm"]).to(self.dtype)
            both = torch.cat([embeddings[rows], hidden], 1)
            return (
                both,
                _rotate(heads("k_proj", both), batch.positions[rows]),
                heads("v_proj", both),
            )

        # A prompt's rows give only keys and values.
        x = project("fc", batch.taps / self.tap_scale).float()
        both, keys, values = read(x, slice(None))
        texts = _Texts(batch, keys, values)
        starts = places = torch.arange(len(batch.rows), device=x.device)
        x, both = x[batch.rows], both[batch.rows]
        own: list[tuple[Tensor, Tensor]] = []  # the keys and values of each draft's earlier tokens
        while True:
            queries = _rotate(heads("q_proj", both), batch.positions[batch.rows[places]])
            x = x + project("o_proj", texts.attend(queries, batch.rows[starts], own).flatten(1))
            inner = _normalise(x, self.norms["post_attention_layernorm"]).to(self.dtype)
            inner = functional.silu(project("gate_proj", inner)) * project("up_proj", inner)
            x = x + project("down_proj", inner)
            goes_on = yield places, _normalise(x, self.norms["norm"])
            kept = (goes_on & (batch.rows_left[places] > 0)).nonzero()[:, 0]
            if not len(kept):
                return
            x, starts, places = x[kept], starts[kept], places[kept] + 1
            both, keys, values = read(x, batch.rows[places])
            own = [(k[kept], v[kept]) for k, v in own] + [(keys, values)]


class _Texts:
    """The keys and values that come from the target's states, text by text."""

    def __init__(self, batch: Batch, keys: Tensor, values: Tensor) -> None:
        self._keys = keys.split(batch.lengths)
        self._values = values.split(batch.lengths)
        self._ends = torch.tensor(batch.lengths, device=keys.device).cumsum(0)
        self._rows = torch.arange(len(keys), device=keys.device).split(batch.lengths)

    def attend(self, queries: Tensor, starts: Tensor, own: list[tuple[Tensor, Tensor]]) -> Tensor:
        """A draft sees its text up to the row at which it started, and then its own rows."""
        counts = torch.searchsorted(starts, self._ends).diff(prepend=starts.new_zeros(1)).tolist()
        own_keys = [keys.split(counts) for keys, _ in own]
        own_values = [values.split(counts) for _, values in own]
        results = []
        for i, (query, start) in enumerate(
            zip(queries.split(counts), starts.split(counts), strict=True)
        ):
            if not len(query):
                continue
            keys = torch.cat([self._keys[i], *(parts[i] for parts in own_keys)])
            values = torch.cat([self._values[i], *(parts[i] for parts in own_values)])
            itself = torch.eye(len(query), dtype=torch.bool, device=query.device)
            visible = torch.cat([self._rows[i] <= start[:, None], *[itself] * len(own)], 1)
            by_head = [part.transpose(0, 1)[None] for part in (query, keys, values)]
            result = functional.scaled_dot_product_attention(*by_head, attn_mask=visible)
            results.append(result[0].transpose(0, 1))
        return torch.cat(results)
