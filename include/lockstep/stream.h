#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "lockstep/result.h"

namespace lockstep {

namespace engine {
class Channel;
}

/// The events of one running request. The engine never waits for the reader. Any thread may call
/// any member, and a stream may outlive its engine. Destroying it cancels the request.
class Stream {
 public:
  explicit Stream(std::shared_ptr<engine::Channel> channel);
  ~Stream();
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&& other) noexcept;

  /// Waits for the next event, and returns nothing after the last. If the request has failed,
  /// throws its Error once the earlier events have been read.
  std::optional<Event> next();
  /// Waits until next() would return at once, for no longer than `timeout`, and says if it would.
  bool ready(std::chrono::milliseconds timeout = {}) const;
  /// For event loops: `wake` is called whenever ready() may have become true, on the engine's
  /// thread. It must return at once and must not throw. Once a later call of on_ready() has
  /// returned, or the stream is gone, it is not called again.
  void on_ready(std::function<void()> wake);

  /// Waits for the end, whether or not the events are read. Throws if the request has failed.
  /// The reference lasts as long as the stream.
  const Result& result() const;
  /// Waits for the end of one choice, likewise.
  const Completion& completion(int choice) const;
  /// Waits until the prompt has been evaluated, likewise. See Result::prompt_probabilities.
  const std::vector<TokenProbabilities>& prompt_probabilities() const;

  /// Known from the start; see Result.
  const std::vector<Token>& prompt() const;
  std::int64_t seed() const;

  /// Ends every choice within one step, keeping the text so far and the evaluated prefix.
  void cancel();
  /// Closes the open reasoning block of every choice, as if its budget had run out.
  void end_reasoning();

 private:
  std::shared_ptr<engine::Channel> channel_;
};

}  // namespace lockstep
