// What the responses of all the routes that generate have in common.
//
// A Response is fed a request's chunks, and writes them in one route's form. For a stream it
// collects server-sent events, which its owner takes and sends:
//
//   for each prompt: response.add_generation(...);
//   response.begin();
//   for each chunk: response.add(chunk);
//   body = response.finish();

#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/json_reader.h"
#include "base/lazy_json.h"
#include "protocol/call.h"

namespace lockstep::protocol {

/// How a request wants its answer sent. None of this changes a token.
struct Delivery {
  bool stream = false;
  bool include_usage = false;
  bool timings_per_token = false;
  bool return_drafted = false;
  bool verbose = false;
  std::chrono::seconds ping_interval{0};  ///< 0 or less sends none.
  /// OpenAI's count of alternatives may be 0, which still asks for the chosen token's probability.
  bool without_alternatives = false;
  bool is_plain_text = false;  ///< The body is no JSON, unless it is a stream.
};

/// Also refuses or passes over the fields of other servers that any route may be sent.
Delivery read_delivery(const CallContext& call, const JsonReader& body);

struct Usage {
  int prompt = 0;  ///< Including the cached tokens.
  int cached = 0;
  int generated = 0;  ///< Including the reasoning.
  int reasoning = 0;
  int drafted = 0;
  int accepted = 0;
};

/// A request has one generation for each prompt, and its choices are numbered prompt by prompt.
class Response {
 public:
  Response(const CallContext& call, Delivery delivery) : call_(call), delivery_(delivery) {}
  virtual ~Response() = default;

  void add_generation(std::shared_ptr<const Generation> generation);
  virtual void begin() {}
  /// `chunk.choice` is among those of the whole request.
  void add(Chunk chunk);
  /// The whole body, or for a stream its last events.
  LazyText finish();
  /// Ends a stream that has begun.
  virtual void write_failure(const Failure& failure);

  const Delivery& delivery() const { return delivery_; }
  bool finished() const { return finished_ == choices(); }
  /// For a choice that has finished.
  const Completion& completion(int choice) const;

  void emit_text(LazyText events) { events_ += std::move(events); }
  /// Roughly the memory that the events take.
  std::size_t unsent_bytes() const { return events_.held_bytes(); }
  LazyText take_events() { return std::exchange(events_, {}); }

 protected:
  /// Gives the /completion result of a choice. It may be called after the call has ended.
  using ResultWriter = std::function<LazyObject(int choice)>;

  virtual void write_chunk(const Chunk& /*chunk*/) {}
  virtual LazyText write_whole() = 0;
  virtual void end_stream() {}

  /// Adds an event with this JSON text.
  void emit(LazyText data) { emit_text("data: " + std::move(data) + "\n\n"); }
  /// The same, under the name in its field "type". It does nothing unless this is a stream.
  void emit_named(const LazyObject& data);

  int choices() const { return static_cast<int>(progress_.size()); }
  const Params& params() const { return generations_.front()->request().params; }
  const Generation& generation_of(int choice) const {
    return *generations_[choice / params().n_choices];
  }
  /// The sum of a choice's deltas so far, which leaves out any prefill.
  const Reply& reply(int choice) const { return progress_[choice].reply; }
  int tokens_so_far(int choice) const { return progress_[choice].tokens; }
  /// Whether a limit ended a choice, rather than the model or a stop string.
  bool was_cut_short(int choice) const;
  /// For the prompt of this choice, once all that prompt's choices have finished.
  ResultWriter results_of(int choice) const;

  /// These two are for when every choice has finished.
  Usage usage() const;
  /// Adds `seed`, `exact`, `truncated`, `timings`, `replay`, `warnings` and `__verbose`.
  void add_report(LazyObject& response) const;
  /// Whether the request asked for something about each token, so that a stream must send a chunk
  /// even if it has no text.
  bool reports_tokens() const;
  /// Adds `tokens`, `drafted`, `hidden_states` and `completion_probabilities`, if the request asked
  /// for them. An object with `logprobs` has the last already.
  void add_tokens(LazyObject& object, const Output& output) const;
  /// Adds what the request asked to be told with every chunk of a stream.
  void add_progress(Json& event, const Chunk& chunk) const;
  /// The list under OpenAI's `logprobs.content`.
  LazyText logprobs_text(std::span<const TokenProbabilities> positions) const;

  const CallContext& call_;
  const Delivery delivery_;

 private:
  struct Progress {
    Reply reply;
    int tokens = 0;
    int reasoning_tokens = 0;
  };

  void count_probabilities(std::size_t count);

  std::vector<std::shared_ptr<const Generation>> generations_;
  std::vector<Progress> progress_;
  int finished_ = 0;
  std::size_t probabilities_ = 0;
  std::size_t hidden_values_ = 0;
  LazyText events_;
};

/// A stretch of a reply that is all of one kind.
struct ReplyBlock {
  enum class Kind { reasoning, text, call };

  Kind kind = Kind::text;
  std::string text;  ///< For a call, its arguments.
  std::string call_id;
  std::string name;
};

/// For a route that gives arguments as an object. Those of a call that was cut short are {}.
Json arguments_object(const std::string& arguments);

/// A response of one choice, whose reply is cut into blocks that open, grow and close one after
/// another, as Anthropic's content blocks and the Responses API's output items do.
class BlockResponse : public Response {
 public:
  using Response::Response;

 protected:
  void write_chunk(const Chunk& chunk) override;
  void close_block();
  const std::vector<ReplyBlock>& blocks() const { return blocks_; }
  std::size_t block_index() const { return blocks_.size() - 1; }

  // Each is about the last of blocks().
  virtual void opened(const ReplyBlock& block) = 0;
  virtual void grew(const ReplyBlock& block, const std::string& text) = 0;
  virtual void closed(const ReplyBlock& block) = 0;

 private:
  void add_text(ReplyBlock::Kind kind, const std::string& text);
  void open_block(ReplyBlock block);
  void grow(const std::string& text);

  std::vector<ReplyBlock> blocks_;
  bool is_open_ = false;
};

}  // namespace lockstep::protocol
