#include "runners/llama/footprint.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "runners/llama/context.h"
#include "runners/llama/devices.h"

namespace lockstep::llama {
namespace {

/// Two whole numbers, since a locale may choose the mark between them.
constexpr std::string_view kMebibytes = R"( *(\d+)[.,](\d\d) MiB)";

std::uint64_t logged_bytes(const std::smatch& match) {
  const std::size_t last = match.size() - 1;
  return (std::stoull(match[last - 1]) * 100 + std::stoull(match[last])) * kMiB / 100;
}

[[noreturn]] void fail_to_follow_log(std::string_view what) {
  fail(ErrorKind::unsupported, "this build of libllama ({}) does not report {}", build_commit(),
       what);
}

}  // namespace

DryRun::DryRun(const std::filesystem::path& path, std::span<const StoredTensor> tensors,
               Placement placement)
    : placement_(std::move(placement)) {
  const Watch watch(Watch::Mode::probing);
  model_ = read_model(path, Reading::shapes, {.placement = placement_});
  static const std::regex assignment(R"(layer +\d+ assigned to device ([^,]+))");
  for (const std::string& line : watch.lines()) {
    if (std::smatch match; std::regex_search(line, match, assignment)) {
      weights_.layer_devices.push_back(device_named(match.str(1)));
    }
  }
  if (weights_.layer_devices.empty()) fail_to_follow_log("its layers' devices");
  weights_.devices.resize(placement_.devices.size());
  add_weights(tensors);
}

int DryRun::device_named(std::string_view name) const {
  const auto found = std::ranges::find(placement_.devices, name);
  return found == placement_.devices.end() ? Footprint::kHost : found - placement_.devices.begin();
}

void DryRun::add_weights(std::span<const StoredTensor> tensors) {
  const std::vector<TensorOverride> overrides(placement_.overrides.begin(),
                                              placement_.overrides.end());
  const std::vector<int>& layers = weights_.layer_devices;
  const auto device_of = [&](const std::string& name) {
    for (const TensorOverride& one : overrides) {
      if (!std::regex_search(name, one.expression)) continue;
      return device_named(LLAMA_CALL(ggml_backend_buft_name)(one.buffer_type));
    }
    static const std::regex block(R"(blk\.(\d{1,4})\.)");
    if (std::smatch match; std::regex_search(name, match, block)) {
      return layers[std::min<std::size_t>(std::stoul(match[1]), layers.size() - 1)];
    }
    return name.starts_with("output") || name.starts_with("cls") ? layers.back() : Footprint::kHost;
  };
  const bool tied = std::ranges::count(tensors, "output.weight", &StoredTensor::name) == 0;
  for (const StoredTensor& tensor : tensors) {
    const int device = device_of(tensor.name);
    weights_.on(device).model += tensor.bytes;
    if (tied && tensor.name == "token_embd.weight" && device != layers.back()) {
      weights_.on(layers.back()).model += tensor.bytes;
    }
  }
}

Footprint DryRun::footprint(const llama_context_params& params) const {
  static const std::regex cache_layer(R"(layer +\d+: dev = (\S+))");
  static const std::regex cache_size(fmt::format(": size ={}", kMebibytes));
  static const std::regex buffer(
      fmt::format(R"((\S+) +(compute|output) buffer size ={})", kMebibytes));

  const Watch watch(Watch::Mode::probing);
  const Owned<llama_context> context = make_context(*model_, params);
  Footprint footprint = weights_;
  std::vector<int> cache_devices;  // of each layer of the cache that is being logged
  // A dry run lists a buffer once for each backend that shares it, as BLAS does with the CPU.
  std::set<std::string> buffers;
  for (const std::string& line : watch.lines()) {
    std::smatch match;
    if (std::regex_search(line, match, cache_layer)) {
      cache_devices.push_back(device_named(match.str(1)));
    } else if (std::regex_search(line, match, cache_size)) {
      for (const int device : cache_devices) {
        footprint.on(device).context += logged_bytes(match) / cache_devices.size();
      }
      cache_devices.clear();
    } else if (std::regex_search(line, match, buffer) && buffers.insert(match.str()).second) {
      footprint.on(device_named(match.str(1))).compute += logged_bytes(match);
    }
  }
  if (buffers.empty() || !cache_devices.empty()) fail_to_follow_log("the sizes of its buffers");
  return footprint;
}

}  // namespace lockstep::llama
