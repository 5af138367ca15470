#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "lockstep/chat.h"
#include "lockstep/request.h"
#include "lockstep/result.h"

namespace lockstep {

/// An event, and what it adds to its choice's reply. Outside a chat all text is content.
struct Chunk : Event {
  ReplyDelta delta;
};

/// A running request. One thread at a time may call next(), and any thread the other members. It
/// may outlive its engine. Destroying it cancels the request.
class Generation {
 public:
  struct State;
  explicit Generation(std::unique_ptr<State> state);
  ~Generation();
  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;

  /// Waits for the next chunk, and returns nothing after the last. If the request has failed,
  /// throws its Error once the earlier chunks have been read.
  std::optional<Chunk> next();
  /// Waits until next() would return at once, for no longer than `timeout`, and says if it would.
  bool ready(std::chrono::milliseconds timeout = {}) const;
  /// For event loops; see Stream::on_ready().
  void on_ready(std::function<void()> wake);

  /// Ends every choice within one step, keeping the text so far and the evaluated prefix.
  void cancel();
  /// Closes the open reasoning block of every choice, as if its budget had run out.
  void end_reasoning();

  const PinnedRequest& request() const;

  // These wait for the end, whether or not the chunks are read, and throw if the request failed.

  const Result& result() const;
  /// This one waits for that choice alone.
  const Completion& completion(int choice = 0) const;
  /// A choice's output as content, reasoning and tool calls.
  Reply reply(int choice = 0) const;
  /// The result as /completion gives it: an object, or an array of them for several choices.
  std::string to_json() const;

  /// For the library's own layers.
  const State& implementation() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
