// What a call asks of the registry of models, and what the registry tells about them.

#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/info.h"
#include "lockstep/status.h"
#include "protocol/call.h"

namespace lockstep::server {

using Clock = std::chrono::steady_clock;

/// A deadline that a condition variable can wait for. A build for a glibc before 2.30 converts it
/// to the calendar's clock, where `max()` overflows, and then spins without letting go of the lock.
inline Clock::time_point waitable(Clock::time_point deadline) {
  const Clock::time_point never = Clock::now() + std::chrono::years(100);
  return deadline < never ? deadline : never;
}
using protocol::ServedModel;

/// What a route needs, which decides its model and its queue.
enum class Task {
  none,    ///< No model. It tells about the server, or chooses a model itself.
  text,    ///< Any model's tokenizer.
  prompt,  ///< The template of a model that generates.
  generate,
  embed,
  rerank,
};

/// As ServedModel::task spells it. Any task but `embed` and `rerank` is "generate".
constexpr std::string_view task_name(Task task) {
  return task == Task::embed ? "embed" : task == Task::rerank ? "rerank" : "generate";
}

/// How one call wants its model.
struct Demand {
  /// How long the model stays once it is idle; below 0 is for ever. Unset leaves that as it is.
  std::optional<std::chrono::milliseconds> keep_alive;
  bool may_load = true;  ///< Otherwise a model that is not loaded is a 400.
  /// Either ends the wait for a load, with a `cancelled` Error.
  std::stop_token stop;
  Clock::time_point deadline = Clock::time_point::max();
};

struct ModelReport {
  enum class State { unloaded, loading, loaded };

  std::string name;
  std::vector<std::string> aliases;
  std::filesystem::path path;  ///< A GGUF file, or a Hugging Face folder.
  std::uint64_t file_bytes = 0;
  std::int64_t modified = 0;  ///< In seconds since 1970.
  /// 64 hex digits that change whenever its files do. They come from the files' places, sizes and
  /// times, so they are not the digest in a result.
  std::string digest;

  /// Why it cannot run, or why its last load failed. The next three may then be empty.
  std::string problem;
  std::string_view task;  ///< What it is made for, or loaded for: see task_name().
  ModelFacts facts;
  int context_length = 0;  ///< That it has, or would get.

  State state = State::unloaded;
  std::uint64_t memory_bytes = 0;  ///< Planned for it while it is loaded, with its context full.
  /// When it is unloaded if no request comes, in seconds since 1970. Unset is never.
  std::optional<std::int64_t> expires;

  /// As responses give it.
  const std::string& served_name() const { return aliases.empty() ? name : aliases.front(); }
};

/// What can be known of a model without its weights.
struct ModelPreview {
  ModelReport report;
  Tokenizer tokenizer;
  EngineOptions options;  ///< Its `defaults` include the model's own.
};

// Each of these borrows from its argument. The first two have no name yet.

ServedModel served_model(Engine& engine);
ServedModel served_model(const Embedder& embedder, Task task);
/// It has neither an engine nor an embedder.
ServedModel served_model(const ModelPreview& preview);

ModelPreview preview_of(const ServedModel& model, ModelReport report);

/// Adds the figures that only ever grow.
void add_counters(const Status& from, Status& to);

/// For /metrics. The counters include the work of models that have been unloaded since.
struct Activity {
  std::optional<Status> engines;    ///< Unset if the service has no model that generates.
  std::uint64_t context_bytes = 0;  ///< That their plans set aside for state.

  int loaded = 0;
  std::uint64_t loads = 0;
  std::uint64_t unloads = 0;
  std::uint64_t planned_bytes = 0;  ///< Of the models that are loaded on demand.
  std::uint64_t budget_bytes = 0;   ///< For those.

  void add(const Engine& engine);
};

}  // namespace lockstep::server
