#include "runners/llama/weights.h"

#include <exception>

#include "base/error.h"
#include "formats/gguf_layout.h"
#include "runners/llama/devices.h"

namespace lockstep::llama {
namespace {

/// The arrays that a model's parameters point to, which libllama goes on reading after the load.
struct PlacementArrays {
  explicit PlacementArrays(const Placement& placement) : split(placement.split) {
    for (const std::string& name : placement.devices) devices.push_back(find_gpu(name));
    devices.push_back(nullptr);
    split.resize(LLAMA_CALL(llama_max_devices)());
    for (const std::string& text : placement.overrides) parsed.emplace_back(text);
    for (const TensorOverride& one : parsed) {
      overrides.push_back({one.pattern.c_str(), one.buffer_type});
    }
    overrides.push_back({});
  }

  std::vector<ggml_backend_dev_t> devices;
  std::vector<float> split;
  std::vector<TensorOverride> parsed;
  std::vector<llama_model_tensor_buft_override> overrides;
};

struct LoadProgress {
  const std::function<void(double)>& handler;
  std::exception_ptr stop;

  static bool report(float share, void* self) {
    auto& progress = *static_cast<LoadProgress*>(self);
    try {
      if (progress.handler) progress.handler(share);
    } catch (...) {
      progress.stop = std::current_exception();
    }
    return !progress.stop;
  }
};

/// A mapped file that someone overwrites would change the weights, and one that is cut short would
/// end the process with SIGBUS. This is a template because the fields differ between builds.
template <class Params>
void turn_off_mapping(Params& params) {
  if constexpr (requires { params.use_mmap; }) {
    params.use_mmap = false;
  } else {
    params.load_mode = decltype(params.load_mode)::LLAMA_LOAD_MODE_NONE;
  }
  // Lazy tensors are mapped whatever the load mode is.
  if constexpr (requires { params.lazy_mode; }) {
    params.lazy_mode = decltype(params.lazy_mode)::LLAMA_LAZY_MODE_OFF;
  }
}

ErrorKind kind_of_refusal(std::string_view reason) {
  if (reason.find("alloc") != std::string_view::npos) return ErrorKind::out_of_memory;
  return reason.find("unknown") != std::string_view::npos ? ErrorKind::unsupported
                                                          : ErrorKind::invalid_file;
}

}  // namespace

std::vector<std::filesystem::path> shards_of(const std::filesystem::path& path) {
  const auto name = formats::ShardName::parse(path.filename().string());
  if (!name) return {path};
  std::vector<std::filesystem::path> shards;
  for (std::size_t number = 1; number <= name->count; ++number) {
    shards.push_back(path.parent_path() / name->sibling(number));
  }
  return shards;
}

std::vector<StoredTensor> list_tensors(const std::filesystem::path& path) {
  std::vector<StoredTensor> tensors;
  for (const std::filesystem::path& shard : shards_of(path)) {
    const Watch watch;
    const Owned<gguf_context> file(
        LLAMA_CALL(gguf_init_from_file)(shard.c_str(), {.no_alloc = true}), LLAMA_CALL(gguf_free));
    if (!file) {
      fail(ErrorKind::invalid_file, "libllama cannot read {}: {}", shard.string(), watch.errors());
    }
    for (std::int64_t i = 0; i < LLAMA_CALL(gguf_get_n_tensors)(file.get()); ++i) {
      tensors.push_back({LLAMA_CALL(gguf_get_tensor_name)(file.get(), i),
                         LLAMA_CALL(gguf_get_tensor_size)(file.get(), i)});
    }
  }
  return tensors;
}

std::shared_ptr<llama_model> read_model(const std::filesystem::path& path, Reading reading,
                                        const Settings& settings,
                                        const std::optional<KeyOverride>& changed) {
  const Placement& placement = settings.placement;
  const auto arrays = std::make_shared<PlacementArrays>(placement);
  LoadProgress progress{settings.on_progress};
  llama_model_params params = LLAMA_CALL(llama_model_default_params)();
  params.devices = arrays->devices.data();
  params.n_gpu_layers = placement.devices.empty() ? 0 : placement.gpu_layers;
  params.tensor_split = arrays->split.data();
  if (!placement.overrides.empty()) params.tensor_buft_overrides = arrays->overrides.data();
  params.progress_callback = LoadProgress::report;
  params.progress_callback_user_data = &progress;
  params.vocab_only = reading == Reading::vocabulary;
  params.no_alloc = reading == Reading::shapes;
  turn_off_mapping(params);
  llama_model_kv_override overrides[2] = {};  // an empty key ends the list
  if (changed) {
    changed->key.copy(overrides[0].key, sizeof(overrides[0].key) - 1);
    overrides[0].tag = LLAMA_KV_OVERRIDE_TYPE_FLOAT;
    overrides[0].val_f64 = changed->value;
    params.kv_overrides = overrides;
  }

  const Watch watch;
  llama_model* model = LLAMA_CALL(llama_model_load_from_file)(shards_of(path)[0].c_str(), params);
  if (model != nullptr) {
    return {model, [arrays](llama_model* loaded) { LLAMA_CALL(llama_model_free)(loaded); }};
  }
  if (progress.stop) std::rethrow_exception(progress.stop);
  const std::string reason = watch.errors();
  fail(kind_of_refusal(reason), "libllama cannot load {}: {}", path.string(), reason);
}

}  // namespace lockstep::llama
