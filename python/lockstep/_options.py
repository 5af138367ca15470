"""The keyword arguments of loading and of requests. None is the same as leaving one out.

Generated from the tables in src/options. To refresh it, build the target `generate`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._abi import StrPath, Tokens

Pooling = Literal["none", "mean", "cls", "last", "rank", "max"]


class Params(TypedDict, total=False):
    """As in docs/parameters.md."""

    n_predict: int | None
    stop: Sequence[str] | None
    stop_token_ids: Sequence[int] | None
    min_tokens: int | None
    ignore_eos: bool | None
    n_choices: int | None
    choice_index: int | None
    n_indent: int | None
    t_max_predict_ms: int | None
    seed: int | None
    samplers: Sequence[str] | None
    temperature: float | None
    dynatemp_range: float | None
    dynatemp_exponent: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    typical_p: float | None
    tfs_z: float | None
    top_n_sigma: float | None
    xtc_probability: float | None
    xtc_threshold: float | None
    min_keep: int | None
    mirostat: int | None
    mirostat_tau: float | None
    mirostat_eta: float | None
    adaptive_target: float | None
    adaptive_decay: float | None
    adaptive_updt_w_cur: bool | None
    repeat_last_n: int | None
    repeat_penalty: float | None
    repetition_penalty: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    penalize_nl: bool | None
    penalty_prompt: str | Tokens | None
    dry_multiplier: float | None
    dry_base: float | None
    dry_allowed_length: int | None
    dry_penalty_last_n: int | None
    dry_sequence_breakers: Sequence[str] | None
    logit_bias: Mapping[Any, float] | Sequence[tuple[int | str, float]] | None
    expiring_logit_bias: Sequence[str] | None
    cfg_negative_prompt: str | None
    cfg_scale: float | None
    banned_strings: Sequence[str] | None
    banned_regex: Sequence[str] | None
    banned_regex_case_insensitive: Sequence[str] | None
    banbuffer_size: int | None
    banned_n: int | None
    banned_bias: float | None
    rewind_count_max: int | None
    saturate_predict: bool | None
    reasoning_budget_tokens: int | None
    reasoning_budget_start_tag: str | None
    reasoning_budget_end_tags: Sequence[str] | None
    reasoning_budget_message: str | None
    grammar: str | None
    grammar_root: str | None
    grammar_type: Literal["user", "output_format", "tool_calls"] | None
    json_schema: str | Mapping[str, Any] | None
    json_max_whitespace: int | None
    json_max_digits: int | None
    json_additional_properties: bool | None
    regex: str | None
    choices: Sequence[str] | None
    grammar_lazy: bool | None
    grammar_triggers: Sequence[Mapping[str, Any]] | None
    preserved_tokens: Sequence[str] | None
    generation_prompt: str | None
    n_probs: int | None
    post_sampling_probs: bool | None
    prompt_logprobs: int | None
    return_hidden_states: bool | None
    return_progress: bool | None
    special: bool | None
    n_ctx: int | None
    cache_prompt: bool | None
    trim_prompt: bool | None
    ctx_shift: bool | None
    n_keep: int | None
    n_discard: int | None
    lora: Sequence[Mapping[str, Any]] | None
    draft: Literal["auto", "off", "history", "model", "self", "mtp"] | None
    speculative_n_max: int | None
    speculative_n_min: int | None
    speculative_p_min: float | None
    prediction: str | Tokens | None
    # OpenAI's names for n_predict and n_choices.
    max_tokens: int | None
    n: int | None


class ChatParams(Params, total=False):
    """As in docs/parameters.md."""

    system_prompt: str | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    reply_format: str | Mapping[str, Any] | None
    reasoning_effort: str | None
    enable_thinking: bool | None
    reasoning_format: str | None
    chat_template_kwargs: str | Mapping[str, Any] | None
    add_generation_prompt: bool | None
    continue_final_message: bool | None
    prefill_assistant: bool | None
    template_time: int | None
    response_format: Mapping[str, Any] | None


class EngineOptions(TypedDict, total=False):
    """As in docs/options.md."""

    runner: str | None
    gpu_layers: int | None
    devices: Sequence[str] | None
    tensor_split: Sequence[float] | None
    override_tensor: Sequence[str] | None
    device_margin_bytes: Sequence[int] | None
    quant: str | None
    threads: int | None
    isa: str | None
    rope_scaling: str | None
    rope_scale: float | None
    rope_freq_scale: float | None
    rope_freq_base: float | None
    yarn_orig_ctx: int | None
    yarn_ext_factor: float | None
    yarn_attn_factor: float | None
    yarn_beta_fast: float | None
    yarn_beta_slow: float | None
    longrope: str | None
    context_length: int | None
    cache_type_k: str | None
    cache_type_v: str | None
    batch_size: int | None
    logit_rows: int | None
    fit_margin_bytes: int | None
    fit_min_context: int | None
    expert_cache_bytes: int | None
    lora: StrPath | Sequence[StrPath | Mapping[str, Any]] | None
    lora_init_without_apply: bool | None
    parallel: int | None
    chat_template: str | None
    defaults: Params | None
    draft_model: StrPath | None
    drafter_auto: bool | None
    draft_quant: str | None
    draft_context_length: int | None
    self_draft_layers: int | None
    shared_history_bytes: int | None
    cache_bytes: int | None
    cache_dir: StrPath | None
    cache_dir_bytes: int | None
    checkpoint_bytes: int | None
    max_checkpoints: int | None
    checkpoint_min_gap: int | None
    checkpoint_interval: int | None
    mmproj: StrPath | None
    mmproj_auto: bool | None
    image_min_tokens: int | None
    image_max_tokens: int | None
    mmproj_offload: bool | None
    media_cache_bytes: int | None


class EmbedderOptions(TypedDict, total=False):
    """As in docs/options.md."""

    runner: str | None
    gpu_layers: int | None
    devices: Sequence[str] | None
    tensor_split: Sequence[float] | None
    override_tensor: Sequence[str] | None
    device_margin_bytes: Sequence[int] | None
    quant: str | None
    threads: int | None
    isa: str | None
    rope_scaling: str | None
    rope_scale: float | None
    rope_freq_scale: float | None
    rope_freq_base: float | None
    yarn_orig_ctx: int | None
    yarn_ext_factor: float | None
    yarn_attn_factor: float | None
    yarn_beta_fast: float | None
    yarn_beta_slow: float | None
    longrope: str | None
    pooling: Pooling | None
    context_length: int | None
    batch_size: int | None
