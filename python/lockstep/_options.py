"""The keyword arguments of loading and of requests. None is the same as leaving one out.

The library holds the defaults and checks the values. A test holds these names to its table.
"""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Literal, TypedDict, TypeVar

from ._abi import Json, StrPath, Tokens

T = TypeVar("T")

# In OpenAI's form: {"role": "user", "content": "Hello"}.
Message = Mapping[str, Any]
Pooling = Literal["none", "mean", "cls", "last", "max", "rank"]


class Params(TypedDict, total=False):
    """The parameters of docs/parameters.md, with `_` for `.`."""

    n_predict: int | None
    max_tokens: int | None  # the same
    stop: str | Sequence[str]
    ignore_eos: bool
    n_choices: int
    n: int  # the same
    choice_index: int

    seed: int | None
    samplers: str | Sequence[str]
    temperature: float | None
    dynatemp_range: float
    dynatemp_exponent: float
    top_k: int
    top_p: float
    min_p: float
    typical_p: float
    tfs_z: float
    top_n_sigma: float
    xtc_probability: float
    xtc_threshold: float
    min_keep: int
    mirostat: int
    mirostat_tau: float
    mirostat_eta: float
    adaptive_target: float
    adaptive_decay: float
    adaptive_updt_w_cur: bool

    repeat_last_n: int
    repeat_penalty: float
    frequency_penalty: float
    presence_penalty: float
    penalize_nl: bool
    penalty_prompt: str | Tokens
    dry_multiplier: float
    dry_base: float
    dry_allowed_length: int
    dry_penalty_last_n: int
    dry_sequence_breakers: Sequence[str]

    logit_bias: Mapping[Any, float] | Sequence[tuple[int | str, float]]
    expiring_logit_bias: Sequence[str]
    cfg_negative_prompt: str
    cfg_scale: float

    banned_strings: Sequence[str]
    banned_regex: Sequence[str]
    banned_regex_case_insensitive: Sequence[str]
    banbuffer_size: int
    banned_n: int
    banned_bias: float
    rewind_count_max: int
    saturate_predict: bool

    reasoning_budget_tokens: int
    reasoning_budget_start_tag: str
    reasoning_budget_end_tags: Sequence[str]
    reasoning_budget_message: str

    grammar: str
    grammar_root: str
    grammar_type: Literal["user", "output_format", "tool_calls"]
    json_schema: str | Mapping[str, Any]
    json_max_whitespace: int
    json_max_digits: int
    json_additional_properties: bool
    regex: str
    choices: Sequence[str]
    grammar_lazy: bool
    grammar_triggers: Sequence[Mapping[str, Any]]
    preserved_tokens: Sequence[str]
    generation_prompt: str

    n_probs: int
    post_sampling_probs: bool
    prompt_logprobs: int
    return_progress: bool
    special: bool

    n_ctx: int
    cache_prompt: bool
    trim_prompt: bool
    ctx_shift: bool
    n_keep: int
    n_discard: int

    draft: Literal["auto", "off", "history", "model", "self", "mtp"]
    speculative_n_max: int
    speculative_n_min: int
    speculative_p_min: float
    prediction: str | Tokens


class ChatParams(Params, total=False):
    """With the fields of docs/chat.md and docs/tools.md."""

    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any]
    parallel_tool_calls: bool
    response_format: Mapping[str, Any]
    reply_format: str | Mapping[str, Any]
    enable_thinking: bool
    reasoning_effort: str
    reasoning_format: str
    chat_template_kwargs: Mapping[str, Any]
    add_generation_prompt: bool
    prefill_assistant: bool
    template_time: int


class RunnerOptions(TypedDict, total=False):
    """As in docs/libllama.md."""

    runner: str
    gpu_layers: int | None
    devices: Sequence[str]
    tensor_split: Sequence[float]
    override_tensor: Sequence[str]
    device_margin_bytes: Sequence[int]


class EngineOptions(RunnerOptions, total=False):
    """As in include/lockstep/options.h."""

    quant: str
    cache_type_k: str
    cache_type_v: str
    context_length: int
    chat_template: str
    mmproj: StrPath
    image_min_tokens: int
    image_max_tokens: int
    mmproj_offload: bool
    defaults: Params

    threads: int
    isa: str
    batch_size: int
    logit_rows: int
    parallel: int
    fit_margin_bytes: int
    fit_min_context: int

    cache_bytes: int
    checkpoint_bytes: int
    max_checkpoints: int
    checkpoint_min_gap: int
    checkpoint_interval: int
    cache_dir: StrPath
    cache_dir_bytes: int
    media_cache_bytes: int

    draft_model: StrPath
    draft_quant: str
    draft_context_length: int
    self_draft_layers: int
    shared_history_bytes: int


class EmbedderOptions(RunnerOptions, total=False):
    """As in include/lockstep/embedding.h."""

    quant: str
    pooling: Pooling
    context_length: int
    threads: int
    isa: str
    batch_size: int


def given(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def request_fields(params: Mapping[str, Any], kind: type) -> Json:
    """The library only logs an unknown field, as a server must. In Python it is a mistake."""
    known = kind.__annotations__
    for name in params.keys() - known.keys():
        hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, known, 1))
        raise TypeError(f"there is no parameter {name!r}{hint}")
    return {
        name.replace("speculative_", "speculative."): value
        for name, value in given(**params).items()
    }


def many(items: Iterable[T], name: str) -> Iterable[T]:
    """A string would pass for a list of its characters."""
    if isinstance(items, str | bytes):
        raise TypeError(f"{name} is a single string; expected a list")
    return items
