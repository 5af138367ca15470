// The public Generation: the step loop's stream, with a parser for each choice of a chat.

#include "api/generation_state.h"
#include "base/typed_errors.h"

namespace lockstep {

Chunk Generation::State::parse(Event event) {
  Chunk chunk{std::move(event)};
  chat::ReplyParser& parser = parsers[chunk.choice];
  if (chunk.kind == Event::Kind::output) chunk.delta = parser.push(chunk.text, chunk.markers);
  if (chunk.kind == Event::Kind::finished) {
    chunk.delta = parser.finish(stream.completion(chunk.choice).stop_reason);
  }
  return chunk;
}

Generation::Generation(std::unique_ptr<State> state) : state_(std::move(state)) {
  for (int choice = 0; choice < request().params.n_choices; ++choice) {
    state_->parsers.emplace_back(state_->syntax, choice);
  }
}

Generation::~Generation() = default;
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;

std::optional<Chunk> Generation::next() {
  return entry_point([&]() -> std::optional<Chunk> {
    if (state_->failure) std::rethrow_exception(state_->failure);
    std::optional<Event> event = state_->stream.next();
    if (!event) return std::nullopt;
    try {
      return state_->parse(std::move(*event));
    } catch (...) {
      // The event is lost, so going on would leave a gap in the text.
      state_->failure = std::current_exception();
      throw;
    }
  });
}

bool Generation::ready(std::chrono::milliseconds timeout) const {
  return state_->stream.ready(timeout);
}

void Generation::on_ready(std::function<void()> wake) { state_->stream.on_ready(std::move(wake)); }

void Generation::cancel() { state_->stream.cancel(); }

void Generation::end_reasoning() { state_->stream.end_reasoning(); }

const PinnedRequest& Generation::request() const { return state_->request; }

const Result& Generation::result() const { return state_->stream.result(); }

const Completion& Generation::completion(int choice) const {
  return state_->stream.completion(choice);
}

Reply Generation::reply(int choice) const {
  return entry_point([&] {
    const Completion& done = completion(choice);
    chat::ReplyParser parser(state_->syntax, choice);
    parser.push(done.text, done.markers);
    parser.finish(done.stop_reason);
    return parser.reply();
  });
}

}  // namespace lockstep
