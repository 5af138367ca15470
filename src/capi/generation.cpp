// The functions of a generation.

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "capi/objects.h"
#include "protocol/result.h"

namespace lockstep::capi {

template <>
struct Object<lockstep_generation> : Resource {
  static constexpr std::string_view kName = "generation";
  using Clock = std::chrono::steady_clock;

  Object(std::shared_ptr<Object<lockstep_engine>> source, Generation started)
      : engine(std::move(source)), value(std::move(started)) {
    value.on_ready([this] { waker.wake(); });
  }

  void close() noexcept override {
    waker.close();
    value.cancel();
  }

  /// The wait holds no lock, so that each reader keeps its own deadline.
  lockstep_status next(Clock::time_point deadline, Chunk& chunk) {
    while (value.ready(std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()))) {
      const std::lock_guard lock(reader_mutex);
      if (!value.ready()) continue;
      std::optional<Chunk> read = value.next();
      if (!read) return LOCKSTEP_END;
      chunk = std::move(*read);
      return LOCKSTEP_OK;
    }
    return LOCKSTEP_PENDING;
  }

  std::string chunk_json(const Chunk& chunk) const {
    return dump_json(protocol::chunk_json(value, chunk));
  }

  std::shared_ptr<Object<lockstep_engine>> engine;
  Waker waker;  // before `value`, which calls it
  Generation value;
  std::mutex reader_mutex;
};

}  // namespace lockstep::capi

using namespace lockstep;
using namespace lockstep::capi;

lockstep_generation* lockstep_generation_start(lockstep_engine* engine, const char* request) {
  return construct<lockstep_generation>([&] {
    const auto loaded = find(engine);
    const WarningCollector collector;
    const auto [prompt, params] = Request::from_json(required(request, "request"));
    return make<lockstep_generation>(loaded, loaded->value.generate(prompt, params));
  });
}

lockstep_generation* lockstep_generation_replay(lockstep_engine* engine, const char* result) {
  return construct<lockstep_generation>([&] {
    const auto loaded = find(engine);
    Record record = Record::from_json(required(result, "result"));
    return make<lockstep_generation>(loaded, loaded->value.replay(std::move(record)));
  });
}

void lockstep_generation_free(lockstep_generation* generation) { destroy(generation); }

lockstep_status lockstep_generation_next(lockstep_generation* generation, int32_t timeout_ms,
                                         char** content, char** json) {
  clear_outputs(content, json);
  return guard([&] {
    const auto running = find(generation);
    Chunk chunk;
    const lockstep_status status = running->next(deadline_in(timeout_ms), chunk);
    if (status != LOCKSTEP_OK) return status;
    Owned<char> text = owned_copy(chunk.delta.content);
    if (json != nullptr) give(running->chunk_json(chunk), json);
    if (content != nullptr) *content = text.release();
    return status;
  });
}

lockstep_status lockstep_generation_stream(lockstep_generation* generation,
                                           lockstep_chunk_fn on_chunk, void* user) {
  return guard([&] {
    required(on_chunk, "on_chunk");
    const auto running = find(generation);
    for (Chunk chunk; running->next(deadline_in(-1), chunk) == LOCKSTEP_OK;) {
      if (on_chunk(user, chunk.delta.content.c_str(), running->chunk_json(chunk).c_str()) != 0) {
        return running->value.cancel();
      }
    }
  });
}

lockstep_status lockstep_generation_result(lockstep_generation* generation, int32_t timeout_ms,
                                           char** json) {
  clear_outputs(json);
  return guard([&]() -> lockstep_status {
    required(json, "json");
    const auto running = find(generation);
    const auto deadline = deadline_in(timeout_ms);
    Chunk dropped;
    lockstep_status status = LOCKSTEP_OK;
    while (status == LOCKSTEP_OK) status = running->next(deadline, dropped);
    if (status == LOCKSTEP_PENDING) return status;
    give(running->value.to_json(), json);
    return LOCKSTEP_OK;
  });
}

lockstep_status lockstep_generation_on_ready(lockstep_generation* generation, lockstep_wake_fn wake,
                                             void* user) {
  return guard([&] { find(generation)->waker.set(wake, user); });
}

lockstep_status lockstep_generation_cancel(lockstep_generation* generation) {
  return guard([&] { find(generation)->value.cancel(); });
}

lockstep_status lockstep_generation_end_reasoning(lockstep_generation* generation) {
  return guard([&] { find(generation)->value.end_reasoning(); });
}
