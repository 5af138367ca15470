#include "runners/common/backend.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"

namespace lockstep::runners {
namespace {

// Fitted to the resident size measured with vocabularies of 49,000 and 152,000 tokens.
constexpr std::uint64_t kProgramBytes = 16 * kMiB;
constexpr std::uint64_t kBytesPerVocabularyToken = 200;
constexpr int kContextGranule = 256;

formats::TensorType cache_type(std::string_view option, std::string_view name) {
  if (name == "f16" || name == "F16") return formats::TensorType::f16;
  if (name == "q8_0" || name == "Q8_0") return formats::TensorType::q8_0;
  if (name == "q4_0" || name == "Q4_0") return formats::TensorType::q4_0;
  fail(ErrorKind::invalid_argument, "{} is '{}'; expected f16, q8_0 or q4_0", option, name);
}

}  // namespace

void Backend::open_adapters() {
  fail(ErrorKind::unsupported,
       "only the native runner applies LoRA adapters, and the model or its options need another; "
       "merge the adapter into the model with `lockstep convert --lora`");
}

StepOptions::StepOptions(const EngineOptions& options)
    : max_tokens(options.batch_size),
      max_outputs(std::min(std::max(options.logit_rows, options.parallel), options.batch_size)),
      key_type(cache_type("cache_type_k", options.cache_type_k)),
      value_type(cache_type("cache_type_v", options.cache_type_v)) {}

std::string digest_text(std::uint64_t hash) { return fmt::format("xxh3:{:016x}", hash); }

bool asks_for_gpu(const Offload& offload) {
  if (offload.gpu_layers == 0 || offload.devices == std::vector<std::string>{"none"}) return false;
  return offload.gpu_layers || !offload.devices.empty() || !offload.tensor_split.empty() ||
         !offload.override_tensor.empty();
}

void warn_of_no_gpu(const Offload& offload, std::string_view reason) {
  if (!asks_for_gpu(offload)) return;
  notify(LogLevel::warning, "offloading (-ngl and the like) has no effect: {}", reason);
}

std::uint64_t program_bytes(int vocabulary_size) {
  return kProgramBytes + kBytesPerVocabularyToken * vocabulary_size;
}

int largest_true(int most, const std::function<bool(int)>& holds) {
  int low = 0;  // holds, or is 0
  for (int high = most + 1; high - low > 1;) {
    const int middle = low + (high - low) / 2;
    (holds(middle) ? low : high) = middle;
  }
  return low;
}

MemoryPlan fit_context(int trained, const EngineOptions& options,
                       const std::function<MemoryPlan(int context_length)>& plan_for) {
  const auto fits = [&](int granules) { return plan_for(granules * kContextGranule).fits(); };
  const int largest = plan_for(trained).fits()
                          ? trained
                          : largest_true((trained - 1) / kContextGranule, fits) * kContextGranule;
  const int fitted = std::max(largest, std::min(options.fit_min_context, trained));
  MemoryPlan plan = plan_for(options.context_length != 0 ? options.context_length : fitted);
  plan.largest_context = largest;
  return plan;
}

int largest_four_bit_context(EngineOptions& options, const std::function<MemoryPlan()>& fit) {
  struct Restore {
    EngineOptions& of;
    std::string keys = std::exchange(of.cache_type_k, "q4_0");
    std::string values = std::exchange(of.cache_type_v, "q4_0");
    ~Restore() {
      of.cache_type_k.swap(keys);
      of.cache_type_v.swap(values);
    }
  } restore{options};
  try {
    return fit().largest_context;
  } catch (const Error& error) {
    // Its heads are not whole blocks.
    if (error.kind() != ErrorKind::unsupported) throw;
    return 0;
  }
}

}  // namespace lockstep::runners
