"""LoRA adapters: against PEFT, against the importer, and through each front end."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from http_server import Server
from mock_hub import Hub
from safetensors.numpy import load_file, save_file
from seeded_adapter import (
    EMBEDDINGS,
    PREFIX,
    draw,
    draw_factors,
    layer_matrices,
    read_weights,
    write_adapter,
    write_seeded_adapter,
)

import lockstep as ls

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
MODELS = FIXTURES / "models"
SAVED = FIXTURES / "lora"  # by PEFT, and by llama.cpp's converter
PROMPT = list(range(5, 200, 9))
SMALL = {"threads": 1, "context_length": 64}
Q_PROJ = f"{PREFIX}model.layers.0.self_attn.q_proj"


def logits(model, tokens=PROMPT, quant="F32", **options):
    with ls.Engine(model, quant=quant, **SMALL, **options) as engine:
        return engine.logits(tokens)


@pytest.fixture(scope="module")
def two(tiny, tmp_path_factory):
    """Two adapters for the tiny model."""
    folder = tmp_path_factory.mktemp("adapters")
    return [write_seeded_adapter(folder / f"lora {i}", tiny, 4 + i, i, gain=1) for i in range(2)]


# The arithmetic.


@pytest.mark.parametrize("case", sorted(path.parent.name for path in SAVED.glob("*/expected.*")))
def test_an_adapter_that_peft_saved_gives_pefts_logits(case):
    model = MODELS / case.split(".")[0]
    expected = load_file(SAVED / case / "expected.safetensors")
    tokens = expected["tokens"].tolist()
    assert np.abs(logits(model, tokens, lora=SAVED / case) - expected["logits"]).max() < 0.01
    assert np.abs(logits(model, tokens) - expected["logits"]).max() > 0.3


@pytest.mark.parametrize("case", sorted(path.stem for path in SAVED.glob("*.gguf")))
def test_its_gguf_form_gives_the_same_bits(case):
    found = logits(MODELS / case, quant="Q8_0", lora=SAVED / f"{case}.gguf")
    assert np.array_equal(found, logits(MODELS / case, quant="Q8_0", lora=SAVED / case))


def is_adaptable(name, weight):
    """All that PEFT could adapt as a Linear or an Embedding, without the rarest of that."""
    others = ("mtp.", "wpe", "embed_tokens_per_layer", "conv", "clip", "attn_res", "controllers")
    if name.endswith(("conv.in_proj.weight", "conv.out_proj.weight")):
        return True
    return weight.ndim == 2 and name.endswith(".weight") and not any(o in name for o in others)


@pytest.mark.parametrize("case", [*sorted(p.name for p in MODELS.iterdir()), "deepseek-v3.halves"])
def test_every_family_takes_an_adapter_as_its_importer_takes_the_merged_weights(case, tmp_path):
    base = shutil.copytree(MODELS / case.split(".")[0], tmp_path / "base")
    if "." in case:
        shutil.copy(FIXTURES / f"logits/{case}.json", base / "config.json")
    weights = read_weights(base)
    draft_head = "model.layers.2." if case == "glm-flash" else "mtp."
    shapes, is_stored_transposed = {}, {}
    for name, weight in weights.items():
        module = name.removesuffix(".weight")
        if is_adaptable(name, weight) and not name.startswith(draft_head):
            is_embedding = module.split(".")[-1] in EMBEDDINGS
            is_stored_transposed[module] = is_embedding or ".h." in module
            shapes[module] = weight.shape[:: -1 if is_stored_transposed[module] else 1]
            if is_embedding and not any("lm_head" in n or "unembed" in n for n in weights):
                tied = weight
    factors = draw_factors(shapes, rank=3, gain=0.2)
    adapter = write_adapter(tmp_path / "adapter", factors, r=3)

    if not any("lm_head" in name or "unembed" in name for name in weights):
        weights["lm_head.weight"] = tied  # which an adapter of the embedding leaves as it is
    for module in shapes:
        a, b = (value for name, value in factors.items() if name.startswith(f"{PREFIX}{module}.lo"))
        delta = (b @ a).T if is_stored_transposed[module] else b @ a
        weights[f"{module}.weight"] = np.ascontiguousarray(weights[f"{module}.weight"] + delta)
    merged = shutil.copytree(base, tmp_path / "merged")
    save_file(weights, merged / "model.safetensors")

    found = logits(base, lora=adapter)
    assert np.abs(found - logits(merged)).max() < 0.01
    assert np.abs(found - logits(base)).max() > 0.1


@pytest.mark.parametrize("case", ["llama.patterns", "gemma3", "qwen35", "deepseek-v3"])
def test_a_gguf_base_gives_the_folders_bits_and_convert_merges(lockstep, case, tmp_path):
    model, adapter = MODELS / case.split(".")[0], [{"path": SAVED / case, "scale": 0.5}]
    lockstep("convert", model, tmp_path / "base.gguf", "--quant", "Q4_0")
    on_gguf = logits(tmp_path / "base.gguf", quant="none", lora=adapter)
    assert np.array_equal(on_gguf, logits(model, quant="Q4_0", lora=adapter))

    merged = tmp_path / "merged.gguf"
    lockstep("convert", model, merged, "--quant", "F32", "--lora-scaled", f"{SAVED / case}:0.5")
    assert np.abs(logits(merged) - logits(model, lora=adapter)).max() < 0.01


def test_merging_keeps_a_files_types_and_says_what_that_loses(lockstep, tiny, two, tmp_path):
    base, merged = tmp_path / "base.gguf", tmp_path / "merged.gguf"
    lockstep("convert", tiny, base)
    assert "rounded" in lockstep("convert", base, merged, "--lora", two[0]).stderr
    assert merged.stat().st_size == base.stat().st_size
    effect = logits(tiny, lora=two[0]) - logits(tiny)
    assert np.corrcoef(logits(merged) - logits(base), effect)[0, 1] > 0.98
    own = two[0] / "adapter_model.safetensors"
    refused = lockstep("convert", base, own, "--force", "--lora", two[0], status=1)
    assert "belongs to the model" in refused.stderr


def test_a_base_that_fuses_the_projections_takes_them_one_by_one(tmp_path):
    model = MODELS / "phi"
    outputs, width = layer_matrices(model)["model.layers.0.self_attn.qkv_proj"]
    fused = draw_factors({"model.layers.0.self_attn.qkv_proj": (outputs, width)}, 2)
    a, b = fused.values()
    config = json.loads((model / "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    keys = outputs // (heads + 2 * kv_heads) * kv_heads
    apart = {}
    for name, rows in zip("qkv", np.split(b, [outputs - 2 * keys, outputs - keys]), strict=True):
        module = Q_PROJ.replace("q_proj", f"{name}_proj")
        apart |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": rows}
    found = logits(model, lora=write_adapter(tmp_path / "apart", apart))
    assert np.array_equal(found, logits(model, lora=write_adapter(tmp_path / "fused", fused)))


def test_a_real_model_gives_the_greedy_tokens_of_peft(real_model, tmp_path):
    record = json.loads((SAVED / "greedy.json").read_text())
    model = real_model(record["model"])
    adapter = write_seeded_adapter(tmp_path, model, **record["adapter"])
    with ls.Engine(model, quant="none", lora=adapter, context_length=256) as engine:
        for case in record["cases"]:
            result = engine.chat(case["prompt"], temperature=0, n_predict=24, n_probs=1).result()
            assert result.tokens == case["tokens"]
            logprobs = [token["logprob"] for token in bits(result.raw)]
            assert logprobs == pytest.approx(case["logprobs"], abs=0.02)


# Requests.


def answer(engine, **params):
    return engine.generate(PROMPT, n_predict=6, seed=1, n_probs=1, **params).result().raw


def bits(result):
    return result["completion_probabilities"]


def test_a_request_chooses_and_scales_its_adapters_whatever_their_order(tiny, two):
    with (
        ls.Engine(tiny, **SMALL) as base,
        ls.Engine(tiny, lora=[two[0], {"path": two[1], "scale": 0.3}], **SMALL) as engine,
        ls.Engine(tiny, lora=two[::-1], lora_init_without_apply=True, **SMALL) as other,
    ):
        plain, both = answer(base), answer(engine)
        assert bits(both) != bits(plain)
        assert bits(answer(engine, lora=[])) == bits(both)
        assert bits(answer(engine, lora=[{"id": 1, "scale": 0}])) == bits(plain)
        assert bits(answer(other)) == bits(plain)
        swapped = [{"id": 0, "scale": 0.3}, {"id": 1, "scale": 1}]
        assert bits(answer(other, lora=swapped)) == bits(both)

        assert "lora" not in plain["replay"]
        used = [(entry["path"], entry["scale"]) for entry in both["replay"]["lora"]]
        assert used == [(str(two[0]), 1), (str(two[1]), 0.3)]
        assert other.verify(both)
        assert engine.verify(plain)
        with pytest.raises(ls.Error, match="used the LoRA adapter .*lora 0"):
            base.verify(both)
        both["replay"]["lora"][1]["scale"] = 1
        assert not engine.verify(both)

        for lora, cause in [
            ([{"id": 2, "scale": 1}], "0 to 1"),
            ([{"id": 0, "scale": 1}] * 2, "twice"),
            ([{"path": str(two[0]), "scale": 1}], "id, scale"),
            ([{"id": 0}], "id, scale"),
        ]:
            with pytest.raises(ls.Error, match=cause):
                answer(engine, lora=lora)


def test_a_branch_keeps_its_roots_adapters(tiny, two):
    second = [{"id": 1, "scale": 1}]
    with ls.Engine(tiny, lora=two, **SMALL) as engine, engine.branches() as branches:
        answer(engine)  # whose state the branch must not take from the cache
        root = branches.create(lora=second)
        root.decode(PROMPT[:-1])
        fork = root.fork()
        fork.decode([PROMPT[-1], 7])
        fork.rewind(len(PROMPT))
        assert np.array_equal(fork.logits(), logits(tiny, quant="Q8_0", lora=two[1]))
        with pytest.raises(ls.Error, match="branch's adapters"):
            fork.start_sampling(lora=[{"id": 0, "scale": 1}])


def test_an_own_loop_repeats_a_request_with_the_same_adapters(tiny, two):
    second = [{"id": 1, "scale": 1}]
    params = {"seed": 1, "ignore_eos": True, "lora": second}
    with ls.Engine(tiny, lora=two, **SMALL) as engine, engine.branches() as branches:
        result = engine.generate(
            PROMPT, **params, n_predict=6, n_probs=1, return_hidden_states=True
        ).result()
        draft = list(result.tokens[:-1])
        drafted, read, other = branches.create(second), branches.create(second), branches.create()
        drafted.decode(PROMPT)
        assert np.array_equal(drafted.hidden_state(), result.hidden_states[0])
        drafted.start_sampling(**params)
        assert drafted.check_draft(draft) == len(draft)
        assert np.array_equal(drafted.hidden_state(), result.hidden_states[-1])
        branches.decode({read: PROMPT + draft, other: PROMPT + draft})
        scores = [token["logprob"] for token in result.raw["completion_probabilities"][:-1]]
        assert drafted.perplexity() == pytest.approx(np.exp(-np.mean(scores)), rel=1e-6)
        assert drafted.perplexity() == read.perplexity(len(PROMPT)) != other.perplexity(len(PROMPT))
        assert drafted.entropy() == read.entropy() != other.entropy()


def test_the_cache_folder_and_sessions_go_by_content_and_scale(tiny, two, tmp_path):
    def reused(*lora):
        with ls.Engine(tiny, lora=lora, cache_dir=tmp_path / "cache", **SMALL) as engine:
            return engine.generate(PROMPT * 2, n_predict=1).result().timings["cache_n"] > 0

    copy = shutil.copytree(two[0], tmp_path / "copy")
    assert [reused(), reused(copy), reused({"path": copy, "scale": 2})] == [False] * 3
    assert [reused({"path": copy, "scale": 0}), reused(two[0])] == [True, True]
    write_seeded_adapter(copy, tiny, seed=9)
    assert not reused(copy)

    with ls.Engine(tiny, lora=copy, **SMALL) as engine, ls.Engine(tiny, **SMALL) as base:
        answer(engine)
        engine.save_session(tmp_path / "session", PROMPT)
        engine.clear_cache()
        engine.load_session(tmp_path / "session")
        assert answer(engine)["timings"]["cache_n"] == len(PROMPT) - 1
        with pytest.raises(ls.Error, match="LoRA"):
            base.load_session(tmp_path / "session")


def test_a_stored_result_and_session_still_find_their_adapter(tiny):
    """They pin the digest and the salt. `run --raw --seed 1 -n 4 --json --session` wrote both."""
    result = json.loads((SAVED / "stored/result.json").read_text())
    with ls.Engine(tiny, lora=[{"path": SAVED / "llama.gguf", "scale": 0.5}], **SMALL) as engine:
        tokens = engine.load_session(SAVED / "stored/session.lockstep-state")
        assert tokens[:4] == result["replay"]["prompt_tokens"]
        again = engine.generate(tokens[:4], seed=1, n_predict=4).result()
        assert (again.tokens, again.timings["cache_n"]) == (result["tokens"], 3)
        assert engine.verify(result)


def test_the_commands_know_of_adapters(lockstep, tiny, two, tmp_path):
    adapter = shutil.copytree(two[0], tmp_path / "mine")
    flags = ["-m", tiny, "-t", 1, "-c", 64, "--lora", f"{adapter},{two[1]}:0"]
    result = lockstep("run", *flags, "--json", "-n", 5, "--raw", "Once").stdout
    assert [entry["path"] for entry in json.loads(result)["replay"]["lora"]] == [str(adapter)]
    assert lockstep("verify", "-", stdin=result).stdout.startswith("match")

    text = ["-f", FIXTURES / "prose.txt", "--chunks", 1]
    assert lockstep.json("perplexity", *flags, *text) != lockstep.json(
        "perplexity", *flags[:6], *text
    )
    sizes = [lockstep.json("info", *flags[:end])["memory"]["model_bytes"] for end in (6, None)]
    assert sizes[0] < sizes[1]

    body = {"prompt": "Once", "max_tokens": 2}
    lines = [{"custom_id": str(i), "url": "/v1/completions", "body": body} for i in range(2)]
    files = ["-i", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl"]
    files[1].write_text(json.dumps(lines[0]) + "\n")
    lockstep("batch", *flags, *files)
    lockstep("batch", *flags, *files)
    write_seeded_adapter(adapter, tiny, seed=9)
    files[1].write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert "cannot resume" in lockstep("batch", *flags, *files, status=1).stderr
    assert "mismatch" in lockstep("verify", "-", stdin=result, status=1).stdout


def test_each_key_sets_its_own_default_scales_on_a_server(lockstep, tiny, two):
    def completion(client, **body):
        return bits(
            client.post("/completion", prompt=PROMPT, n_predict=3, seed=1, n_probs=1, **body)
        )

    def scales(client):
        return [entry["scale"] for entry in client.get("/lora-adapters")]

    flags = ["-m", tiny, "-c", 64, "-t", 1, "--lora", two[0], "--lora-scaled", f"{two[1]}:0.1"]
    with Server(lockstep.path, *flags, "--api-key", "one,two") as server:
        first, second = server.with_key("one"), server.with_key("two")
        listed = first.get("/lora-adapters")
        assert [(entry["id"], entry["path"], entry["scale"]) for entry in listed] == [
            (0, str(two[0]), 1),
            (1, str(two[1]), 0.1),
        ]
        usual, chosen = completion(first), [{"id": 1, "scale": 0.5}]
        assert first.request("/lora-adapters", chosen).json() == {"success": True}
        assert (scales(first), scales(second)) == ([0, 0.5], [1, 0.1])
        assert completion(first) == completion(second, lora=chosen) != usual
        assert completion(second) == completion(first, lora=listed) == usual

        for wrong in [{"id": 2, "scale": 1}], [{"path": str(two[0]), "scale": 1}], {"id": 0}:
            assert first.request("/lora-adapters", wrong).status == 400
        assert scales(first) == [0, 0.5]
        assert first.request("/lora-adapters", []).status == 200
        assert scales(first) == [0, 0]

        def applied(path, **body):
            replay = first.post(path, model="any", **body)["replay"]
            return [(entry["id"], entry["scale"]) for entry in replay["lora"]]

        assert first.request("/lora-adapters", chosen).status == 200
        hello = [{"role": "user", "content": "Hi"}]
        for path, body in {
            "/v1/completions": {"prompt": "Hi", "max_tokens": 1},
            "/v1/chat/completions": {"messages": hello, "max_tokens": 1},
            "/v1/messages": {"messages": hello, "max_tokens": 1},
            "/v1/responses": {"input": hello, "max_output_tokens": 1},
            "/api/chat": {"messages": hello, "stream": False, "options": {"num_predict": 1}},
            "/api/generate": {"prompt": "Hi", "stream": False, "options": {"num_predict": 1}},
        }.items():
            assert applied(path, **body) == [(1, 0.5)], path
            assert applied(path, **body, lora=[{"id": 0, "scale": -1}]) == [(0, -1)], path

        # A scale that overflows must leave nothing in the memory that later requests get.
        huge = {"prompt": PROMPT * 2, "n_predict": 3, "lora": [{"id": 0, "scale": 3e38}]}
        for _ in range(3):
            first.request("/completion", huge | {"cache_prompt": False})
            assert completion(second, cache_prompt=False) == usual


def test_posted_scales_outlast_the_unloading_of_their_model(lockstep, tiny, two, tmp_path):
    for name in "tuned", "plain":
        shutil.copytree(tiny, tmp_path / name)
    flags = ["--models-dir", tmp_path, "--default-model", "tuned", "--lora", f"{two[0]}:0.25"]
    with Server(lockstep.path, *flags, "-c", 64, "-t", 1) as server:

        def scales(model):
            replay = server.post("/completion", model=model, prompt="Hi", n_predict=1)["replay"]
            return [entry["scale"] for entry in replay.get("lora", [])]

        assert server.get("/lora-adapters") == [{"id": 0, "path": str(two[0]), "scale": 0.25}]
        assert server.get("/lora-adapters?model=plain") == []
        chosen = [{"id": 0, "scale": 2}]
        assert server.request("/lora-adapters?model=plain", chosen).status == 400
        assert server.request("/lora-adapters?model=tuned", chosen).status == 200
        assert (scales("tuned"), scales("plain")) == ([2], [])
        server.post("/models/unload", model="tuned")
        assert scales("gpt-4o") == [2]


def test_an_adapter_comes_from_the_hub_and_then_from_its_cache(lockstep, tiny, two, tmp_path):
    files = {path.name: path.read_bytes() for path in two[0].iterdir()}
    hub = Hub(files | {"optimizer.pt": b"unneeded", "tokenizer.json": b"{}"})
    env = {"HF_ENDPOINT": hub.front.url, "HF_HUB_CACHE": tmp_path, "HF_HUB_OFFLINE": 0}

    def digest(name):
        flags = ["-m", tiny, "-t", 1, "-n", 1, "--lora", name, "Hi"]
        return lockstep.json("run", *flags, env=env)["replay"]["lora"][0]["digest"]

    try:
        assert digest("owner/model") == digest(two[0])
    finally:
        hub.close()
    assert digest("owner/model") == digest(two[0])
    assert sorted(path.name for path in tmp_path.glob("*/snapshots/*/*")) == sorted(files)


# Refusals.


@pytest.mark.parametrize(
    "setting",
    [
        {"peft_type": "IA3"},
        {"task_type": "SEQ_CLS"},
        {"use_dora": True},
        {"alora_invocation_tokens": [1]},
        {"modules_to_save": ["lm_head"]},
        {"bias": "all"},
        {"lora_bias": True},
        {"target_parameters": ["mlp.experts.down_proj"]},
        {"trainable_token_indices": [3]},
        {"layer_replication": [[0, 1]]},
        {"init_lora_weights": "pissa"},
        {"use_qalora": True},
        {"kasa_config": {"beta": 1}},
        {"a_later_variant": 2},
        {"rank_pattern": {"q_proj": 3}},
        {"alpha_pattern": {"(": 3}},
        {"lora_alpha": "16"},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_setting_that_is_not_implemented_or_is_wrong_is_refused_by_name(tiny, setting, tmp_path):
    adapter = write_adapter(tmp_path, draw_factors(layer_matrices(tiny), 2), **setting)
    with pytest.raises(ls.Error, match=next(iter(setting))):
        ls.Engine(tiny, lora=adapter)


def test_notes_pass_and_so_does_a_config_as_an_editor_saves_it(tiny, tmp_path):
    factors = draw_factors(layer_matrices(tiny), 2)
    table = {f"{PREFIX}lm_head.base_layer.weight": read_weights(tiny)["lm_head.weight"]}
    expected = logits(tiny, quant="Q4_0", lora=write_adapter(tmp_path, factors))
    write_adapter(tmp_path, factors | table, trainer="mine", a_later_variant=None, use_later=False)
    config = tmp_path / "adapter_config.json"
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b", ", b",\r\n"))
    assert np.array_equal(logits(tiny, quant="Q4_0", lora=tmp_path), expected)


def test_tensors_that_do_not_fit_are_refused_by_name(tiny, tmp_path):
    shapes = layer_matrices(tiny)
    factors = draw_factors(shapes, 2)
    head = read_weights(tiny)["lm_head.weight"]
    retrained = head.copy()
    retrained[7] *= 1.5
    for tensors, cause in [
        (factors | {f"{Q_PROJ}.lora_magnitude_vector": head[0]}, "lora_magnitude_vector"),
        (factors | {f"{PREFIX}lm_head.base_layer.weight": retrained}, "another base.*lm_head"),
        (factors | {f"{PREFIX}lm_head.weight": head[1:]}, "another base.*lm_head"),
        (factors | {f"{Q_PROJ}.lora_B.weight": head[:, :2].copy()}, "another base.*q_proj"),
        (factors | {f"{Q_PROJ}.lora_A.weight": head[:3]}, "q_proj.*one rank"),
        (factors | {f"{Q_PROJ}.lora_A.weight": head[:2] * np.inf}, "q_proj.*not finite"),
        ({f"{Q_PROJ}.lora_A.weight": head[:2]}, "q_proj lacks its factor B"),
        (draw_factors({"model.layers.9.mlp.up_proj": (8, 8)}, 2), "another base.*layers.9"),
        (draw_factors({"model.layers.0.mlp.other": (8, 8)}, 2), "mlp.other is not supported"),
    ]:
        with pytest.raises(ls.Error, match=cause):
            ls.Engine(tiny, lora=write_adapter(tmp_path, tensors, r=2))


def test_a_wrong_file_or_base_or_runner_is_refused(lockstep, tiny, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "activated.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_array("adapter.alora.invocation_tokens", [1, 2])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    lockstep("convert", tiny, tmp_path / "model.gguf")
    for adapter, cause in [
        (tmp_path / "activated.gguf", "adapter.alora.invocation_tokens"),
        (tmp_path / "model.gguf", "not an adapter"),
        (tiny, "no adapter_config.json"),
        (SAVED / "llama/adapter_model.safetensors", "give its folder"),
        (SAVED / "phi.gguf", "another base.*phi3"),
        (SAVED / "phi", "another base"),
    ]:
        with pytest.raises(ls.Error, match=cause):
            ls.Engine(tiny, lora=adapter)
    renamed = shutil.copytree(tiny, tmp_path / "other")
    assert "trained on llama" in lockstep("info", "-m", renamed, "--lora", SAVED / "llama").stderr
    first_layer = draw_factors({"model.layers.0.mlp.up_proj": (96, 64)}, 2)
    shallow = write_adapter(tmp_path / "shallow", first_layer, target_modules=["up_proj"])
    assert "ends at layer 0" in lockstep("info", "-m", tiny, "--lora", shallow).stderr
    flags = ["-m", MODELS / "gemma3-multimodal", "--lora", SAVED / "gemma3-multimodal"]
    assert "encoder of images" in lockstep("info", *flags).stderr


def test_a_gguf_adapter_must_have_each_of_the_bases_experts(lockstep, tmp_path):
    lockstep("convert", MODELS / "deepseek-v3", tmp_path / "base.gguf")
    base = gguf.GGUFReader(tmp_path / "base.gguf")
    stack = next(tensor for tensor in base.tensors if "ffn_down_exps" in tensor.name)
    inputs, outputs, experts = stack.shape.tolist()

    def adapter(count):
        path = tmp_path / f"{count}.gguf"
        writer = gguf.GGUFWriter(path, base.fields["general.architecture"].contents())
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        writer.add_tensor(f"{stack.name}.lora_a", draw("a", (count, 2, inputs), 0))
        writer.add_tensor(f"{stack.name}.lora_b", draw("b", (count, outputs, 2), 0))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    model = MODELS / "deepseek-v3"
    assert not np.array_equal(logits(model, lora=adapter(experts)), logits(model))
    for count in experts - 1, experts + 1:
        with pytest.raises(ls.Error, match=f"another base.*is {count} matrices"):
            logits(model, lora=adapter(count))


def test_what_cannot_take_adapters_says_so(lockstep, tiny, two):
    def error(url, body, *flags):
        line = json.dumps({"custom_id": "a", "url": url, "body": body})
        done = lockstep("batch", *flags, "-t", 1, "-i", "-", "-o", "-", stdin=line, status=None)
        return done.stdout + done.stderr

    chosen = [{"id": 0, "scale": 1}]
    embedder = ["--embedding", "-m", tiny, "--pooling", "mean"]
    assert "--lora is for" in error("/v1/embeddings", {"input": "a"}, *embedder, "--lora", two[0])
    refused = error("/v1/embeddings", {"input": "a", "lora": chosen}, *embedder)
    assert r"\"lora\" is not supported" in refused
    assert "other requests" in error("/lora-adapters", {}, "-m", tiny, "--lora", two[0])


@pytest.mark.usefixtures("libllama")
def test_libllama_refuses_an_adapter(lockstep):
    flags = ["-m", FIXTURES / "libllama/mamba.gguf", "--lora", SAVED / "llama.gguf", "Hi"]
    assert "only the native runner" in lockstep("run", *flags, status=1).stderr
