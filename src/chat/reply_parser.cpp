#include "chat/reply_parser.h"

#include "chat/reply_rules.h"

namespace lockstep::chat {

class ReplyParser::State {
 public:
  ReplySyntax rules;
  bool thinking = false;
  Reply reply;
  std::string accumulated;

  void add(std::string_view text, ReplyDelta& delta) {
    (thinking ? delta.reasoning_content : delta.content) += text;
    (thinking ? reply.reasoning_content : reply.content) += text;
  }
};

ReplyParser::ReplyParser(ReplySyntax syntax, int /*choice*/) : state_(std::make_unique<State>()) {
  state_->rules = syntax ? std::move(syntax) : std::make_shared<ReplyRules>();
  state_->thinking = state_->rules->starts_in_reasoning;
  push(state_->rules->prefill, {});
}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

ReplyDelta ReplyParser::push(std::string_view text, std::span<const Marker> markers) {
  state_->accumulated += text;
  ReplyDelta delta;
  std::size_t done = 0;
  for (const Marker& marker : markers) {
    const ReplyRules& rules = *state_->rules;
    if (marker.token != (state_->thinking ? rules.reasoning_end : rules.reasoning_start)) continue;
    state_->add(text.substr(done, marker.offset - done), delta);
    state_->thinking = !state_->thinking;
    done = marker.offset + marker.size;
  }
  state_->add(text.substr(done), delta);
  return delta;
}

ReplyDelta ReplyParser::finish() { return {}; }

const Reply& ReplyParser::reply() const { return state_->reply; }

const std::string& ReplyParser::accumulated_text() const { return state_->accumulated; }

}  // namespace lockstep::chat
