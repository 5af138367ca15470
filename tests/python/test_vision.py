"""Holds each family that sees to transformers and to llama.cpp; see scripts/fixtures/vision.py."""

import json
import shutil

import gguf
import llama_cpp_records
import numpy as np
import pytest
from gguf_edit import rewrite_gguf
from tiny_media import data_uri, png
from vision_cases import (
    LLAMA_CPP_BOUNDS,
    REAL_MODEL,
    VISION,
    drawing,
    mosaic,
    parts,
    with_processor,
)

ANSWERS = {
    path.parent.name: json.loads(path.read_text()) for path in sorted(VISION.glob("*/answers.json"))
}
REAL_ANSWERS = json.loads((VISION / "real.json").read_text())
# Log-probabilities spread over several units. Keys and values in F16 make most of the difference.
TOLERANCE = 0.01
# Its pictures are causal, and llama.cpp knows such a model only by the published widths.
NOT_AS_IN_LLAMA_CPP = {"gemma4"}


@pytest.fixture
def ask(lockstep):
    """The result for a user's message, whose parts are pictures and texts."""

    def run(content, *flags, tokens=4, status=0):
        content = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": data_uri(png(part))}}
            for part in content
        ]
        request = {"messages": [{"role": "user", "content": content}], "temperature": 0}
        request |= {"max_tokens": tokens, "n_probs": 20}
        flags = ["run", *flags, "--runner", "native", "-c", 1024, "-t", 1]
        flags += ["--request", "-", "--json"]
        done = lockstep(*flags, stdin=json.dumps(request), status=status)
        return done.stderr if status else json.loads(done.stdout)

    return run


@pytest.fixture(scope="module")
def converted(lockstep, tmp_path_factory):
    """Gives the two F32 files that `convert` writes for a tiny model."""
    folder = tmp_path_factory.mktemp("vision")

    def files(name):
        model = folder / name / "model.gguf"
        if not model.exists():
            model.parent.mkdir()
            lockstep("convert", VISION / name, model, "--quant", "F32")
        return model, model.with_name("mmproj-model.gguf")

    return files


def message(case):
    return parts([mosaic(*size) for size in case["pictures"]])


def test_models_that_differ_only_in_how_they_read_pictures_share_no_state(ask, tmp_path):
    joined = VISION / "gemma4-large"
    config = shutil.copytree(joined, tmp_path / "causal") / "config.json"
    config.write_text(config.read_text().replace('attention": "vision"', 'attention": null'))
    content = message(ANSWERS[joined.name]["wide"])

    def scores(model, *flags):
        return ask(content, "-m", model, *flags)["completion_probabilities"]

    cache = ["--cache-dir", tmp_path / "cache"]
    assert scores(joined, *cache) != scores(config.parent) == scores(config.parent, *cache)


def distance(result, case):
    """The largest difference in the log-probabilities of the reference's likeliest tokens."""
    assert result["tokens_evaluated"] == case["prompt_tokens"]
    differences = []
    for index, theirs in enumerate(case["steps"]):
        tops = result["completion_probabilities"][index]["top_logprobs"]
        ours = {str(top["id"]): top["logprob"] for top in tops}
        differences += [abs(value - ours.get(token, -np.inf)) for token, value in theirs.items()]
    return max(differences)


@pytest.mark.parametrize(
    ("name", "label"), [(name, label) for name in ANSWERS for label in ANSWERS[name]]
)
def test_a_folder_gives_what_transformers_gave(ask, tmp_path, name, label):
    case = ANSWERS[name][label]
    folder = with_processor(name, case["processor"], tmp_path / name)
    result = ask(message(case), "-m", folder, "--quant", "none")
    assert result["exact"]
    greedy = [int(next(iter(step))) for step in case["steps"][:-1]]  # The last may be a near tie.
    assert result["tokens"][: len(greedy)] == greedy
    assert distance(result, case) < TOLERANCE


@pytest.mark.parametrize("quant", ["none", "Q8_0"])
@pytest.mark.parametrize("name", ANSWERS)
def test_the_converted_files_give_the_bits_of_the_folder(lockstep, ask, tmp_path, name, quant):
    # The last case has the most unusual settings, which the files must keep too.
    *_, case = ANSWERS[name].values()
    folder = with_processor(name, case["processor"], tmp_path / name)
    lockstep("convert", folder, tmp_path / "model.gguf", "--quant", quant)
    ours = ask(message(case), "-m", folder, "--quant", quant)
    files = ask(message(case), "-m", tmp_path / "model.gguf")
    assert files["completion_probabilities"] == ours["completion_probabilities"]


def write_their_files(name, folder):
    model, projector = folder / "theirs.gguf", folder / "projector.gguf"
    answers = json.loads(str(llama_cpp_records.load(f"vision/{name}", model)["answers"]))
    llama_cpp_records.load(f"vision/{name}.mmproj", projector)
    return model, projector, answers


@pytest.mark.parametrize("name", ANSWERS)
def test_the_files_of_llama_cpps_converter_give_what_it_gave(ask, tmp_path, name):
    model, projector, answers = write_their_files(name, tmp_path)
    flags = ["-m", model, "--mmproj", projector]
    if bounds := LLAMA_CPP_BOUNDS.get(name.split("-")[0]):
        flags += ["--image-min-tokens", bounds[0], "--image-max-tokens", bounds[1]]
    for label, theirs in answers.items():
        case = ANSWERS[name][label]
        result = ask(message(case), *flags)
        assert distance(result, case) < TOLERANCE
        if name not in NOT_AS_IN_LLAMA_CPP:
            assert distance(result, theirs) < TOLERANCE


@pytest.mark.parametrize("name", ANSWERS)
def test_convert_writes_the_projector_that_llama_cpps_converter_writes(converted, tmp_path, name):
    ours = gguf.GGUFReader(converted(name)[1])
    theirs = gguf.GGUFReader(write_their_files(name, tmp_path)[1])
    tensors = {tensor.name: tensor.data for tensor in ours.tensors}
    assert sorted(tensors) == sorted(tensor.name for tensor in theirs.tensors)
    for tensor in theirs.tensors:
        assert np.array_equal(tensors[tensor.name].astype(tensor.data.dtype), tensor.data)

    def settings(file):
        fields = {key: field for key, field in file.fields.items() if key.startswith("clip.")}
        return {
            key.replace("vision.projector_type", "projector_type"): (field.types, field.contents())
            for key, field in fields.items()
            if "audio" not in key
        }

    # The usual filter needs no key.
    usual = {"clip.vision.image_resize_algo": ([gguf.GGUFValueType.STRING], "bilinear")}
    assert {key: (usual | settings(ours)).get(key) for key in settings(theirs)} == settings(theirs)


@pytest.mark.parametrize(
    ("name", "bounds"), [("qwen3-vl", (10, 12)), ("lfm2-vl", (6, 12)), ("gemma4", (140, 0))]
)
def test_the_bounds_on_tokens_act_as_the_processors_own(ask, name, bounds):
    case = ANSWERS[name]["bounded"]
    flags = ["--image-min-tokens", bounds[0], "--image-max-tokens", bounds[1]]
    flags += ["-m", VISION / name, "--quant", "none"]
    result = ask(message(case), *flags)
    assert distance(result, case) < TOLERANCE


def test_one_bound_moves_the_other(ask):
    def length(*flags):
        return ask(parts([mosaic(40, 40)]), "-m", VISION / "qwen35", *flags)["tokens_evaluated"]

    assert length("--image-min-tokens", 100) - length("--image-max-tokens", 1) == 99


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen3-vl", "qwen3vl.rope.dimension_sections", [16, 0, 0, 0]),
        ("qwen35", "qwen35.rope.dimension_sections", [8, 0, 0, 0]),
        ("gemma4", "lockstep.media.joins_pictures", True),
        ("gemma4-large", "lockstep.media.joins_pictures", False),
    ],
)
def test_the_references_tell_a_wrong_position_or_mask(ask, converted, tmp_path, name, key, value):
    model, projector = converted(name)
    wrong = rewrite_gguf(model, tmp_path / "wrong.gguf", {key: value})
    case = ANSWERS[name]["wide"]
    result = ask(message(case), "-m", wrong, "--mmproj", projector)
    assert distance(result, case) > 5 * TOLERANCE


@pytest.mark.parametrize("name", ["gemma3", "lfm2-vl"])
def test_siglip_loads_under_its_newer_names(ask, tmp_path, name):
    folder = with_processor(name, {}, tmp_path / name)
    data = (folder / "model.safetensors").read_bytes()
    size = int.from_bytes(data[:8], "little")
    assert b"vision_model." in data[8 : 8 + size]
    header = data[8 : 8 + size].replace(b"vision_model.", b"").ljust(size)
    (folder / "model.safetensors").write_bytes(data[:8] + header + data[8 + size :])
    case = ANSWERS[name]["wide"]
    assert distance(ask(message(case), "-m", folder, "--quant", "none"), case) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("idefics3", "resample", 0),
        ("idefics3", "do_resize", False),
        ("idefics3", "max_image_size", {"longest_edge": 32}),
        ("idefics3", "size", {"height": 32, "width": 32}),
        ("idefics3", "image_mean", [0.5, 0.5]),
        ("idefics3", "rescale_factor", 0),
        ("qwen35", "image_processor_type", "CLIPImageProcessor"),
        ("qwen35", "merge_size", 4),
        ("gemma3", "do_pan_and_scan", True),
        ("gemma4", "patch_size", 8),
        ("lfm2-vl", "downsample_factor", 1),
    ],
)
def test_a_processor_setting_that_is_not_honoured_is_refused(ask, tmp_path, name, key, value):
    folder = with_processor(name, {key: value}, tmp_path / name)
    assert key in ask(parts([mosaic(9, 7)]), "-m", VISION / name, "--mmproj", folder, status=1)


@pytest.mark.parametrize(
    ("name", "key", "value", "cause"),
    [
        ("idefics3", "window_size", 4, "window_size"),
        ("idefics3", "image_size", 1 << 30, "image_size"),
        ("idefics3", "image_size", 24, "position_embd"),
        ("idefics3", "preproc_image_size", 1 << 20, "preproc_image_size"),
        ("idefics3", "projector.scale_factor", 3, "image_size"),
        ("idefics3", "patch_size", 0, "patch_size"),
        ("idefics3", "image_std", [0.5, 0.0, 0.5], "image_std"),
        ("idefics3", "image_mean", [float("nan")] * 3, "image_mean"),
        ("idefics3", "image_resize_algo", "nearest", "image_resize_algo"),
        ("idefics3", "block_count", 1, "v.blk.1."),
        ("qwen3-vl", "image_max_pixels", 1 << 31, "image_max_pixels"),
        ("qwen3-vl", "image_min_pixels", 1 << 20, "image_min_pixels"),
        ("qwen3-vl", "patch_size", 257, "patch_size"),
        ("gemma4", "patch_size", 256, "patch_size"),
        ("qwen3-vl", "attention.head_count", 4, "head_count"),
        ("qwen3-vl", "is_deepstack_layers", [True] * 3, "v.deepstack.1."),
        ("gemma4", "lockstep.tokens_per_image", 1 << 20, "tokens_per_image"),
        ("gemma4-unified", "lockstep.tokens_per_image", 10000, "positions"),
        ("gemma4-unified", "block_count", 1, "block_count"),
        ("lfm2-vl", "preproc_max_tiles", 1 << 20, "preproc_max_tiles"),
        ("lfm2-vl", "preproc_min_tiles", 5, "preproc_min_tiles"),
        ("lfm2-vl", "preproc_tile_size", 70, "preproc_tile_size"),
    ],
)
def test_a_bad_projector_is_an_error(ask, converted, tmp_path, name, key, value, cause):
    model, projector = converted(name)
    bad = rewrite_gguf(projector, tmp_path / "bad.gguf", {f"clip.vision.{key}": value})
    assert cause in ask(parts([mosaic(9, 7)]), "-m", model, "--mmproj", bad, status=1)


def with_values(folder, values):
    """The tiny Gemma 4, in which each tensor whose name ends with a key starts with its value."""
    folder = with_processor("gemma4", {}, folder)
    data = bytearray((folder / "model.safetensors").read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        for ending in filter(name.endswith, values):
            assert entry["dtype"] == "BF16"
            at = start + entry["data_offsets"][0]
            data[at : at + 2] = np.float32(values[ending]).tobytes()[2:]
    (folder / "model.safetensors").write_bytes(data)
    return folder


def their_gemma4_with_values(folder, values):
    """Likewise for the files of llama.cpp's converter. It gives their flags."""
    model, projector, _ = write_their_files("gemma4", folder)
    file = gguf.GGUFReader(projector, "r+")
    for tensor in file.tensors:
        for ending in filter(tensor.name.endswith, values):
            tensor.data.flat[0] = values[ending]
    file.data.flush()
    return ["-m", model, "--mmproj", projector, "--image-max-tokens", 70]


def test_infinite_clipping_bounds_clip_nothing(lockstep, ask, tmp_path):
    def answer(*flags):
        return ask(parts([mosaic(9, 7)]), *flags, tokens=1)["completion_probabilities"]

    wide = with_values(tmp_path / "wide", {"put_min": -1e30, "put_max": 1e30})
    expected = answer("-m", wide, "--quant", "none")
    assert expected != answer("-m", VISION / "gemma4", "--quant", "none")

    infinite = {"put_min": -np.inf, "put_max": np.inf}
    folder = with_values(tmp_path / "infinite", infinite)
    assert answer("-m", folder, "--quant", "none") == expected
    lockstep("convert", folder, tmp_path / "model.gguf", "--quant", "none")
    assert answer("-m", tmp_path / "model.gguf") == expected
    theirs = answer(*their_gemma4_with_values(tmp_path, infinite))
    assert theirs == answer(*their_gemma4_with_values(wide, {"put_min": -1e30, "put_max": 1e30}))


@pytest.mark.parametrize(
    ("ending", "value", "cause"),
    [
        ("input_max", np.nan, "input_max is neither a finite number nor plus infinity"),
        ("output_min", np.inf, "output_min is neither a finite number nor minus infinity"),
        ("_projection.weight", np.inf, "has a value that is not finite"),
    ],
)
def test_other_values_that_are_not_finite_are_refused(ask, tmp_path, ending, value, cause):
    folder = with_values(tmp_path / "folder", {ending: value})
    theirs = their_gemma4_with_values(tmp_path, {ending: value})
    for flags in (["-m", VISION / "gemma4", "--mmproj", folder], theirs):
        assert cause in ask(parts([mosaic(9, 7)]), *flags, status=1)


@pytest.mark.parametrize("name", ["idefics3", "qwen3-vl", "gemma3", "gemma4", "lfm2-vl"])
def test_the_smallest_and_thinnest_pictures_are_read(ask, name):
    def answer(*sizes):
        result = ask(parts([mosaic(*size) for size in sizes]), "-m", VISION / name, tokens=1)
        return result["completion_probabilities"]

    assert answer((1, 1), (1, 200), (200, 1)) != answer((1, 1), (200, 1), (1, 200))


@pytest.mark.parametrize("label", REAL_ANSWERS)
def test_the_real_smolvlm_gives_the_greedy_tokens_of_transformers(ask, real_model, tmp_path, label):
    case = REAL_ANSWERS[label]
    folder = real_model(REAL_MODEL)
    if not case["splits"]:
        for path in folder.iterdir():
            (tmp_path / path.name).symlink_to(path)
        folder, settings = tmp_path, tmp_path / "preprocessor_config.json"
        unsplit = json.loads(settings.read_text()) | {"do_image_splitting": False}
        settings.unlink()
        settings.write_text(json.dumps(unsplit))
    content = [drawing(*case["size"], case["shapes"]), case["question"]]
    result = ask(content, "-m", folder, "--quant", "none", tokens=len(case["tokens"]))
    assert result["exact"]
    assert result["tokens_evaluated"] == case["prompt_tokens"]
    assert (result["tokens"], result["content"]) == (case["tokens"], case["text"])
    logprobs = [token["logprob"] for token in result["completion_probabilities"]]
    assert logprobs == pytest.approx(case["logprobs"], abs=0.05)
