#include "chat/reply/reply_parser.h"

#include "base/hash.h"
#include "chat/reply/reply_reader.h"

namespace lockstep::chat {
namespace {

void add_delta(const ReplyDelta& delta, Reply& reply) {
  reply.reasoning_content += delta.reasoning_content;
  reply.content += delta.content;
  for (const ToolCallDelta& call : delta.tool_calls) {
    if (call.index == reply.tool_calls.size()) reply.tool_calls.push_back({call.id, call.name, ""});
    reply.tool_calls[call.index].arguments += call.arguments;
  }
}

const ReplySyntax& plain_syntax() {
  static const ReplySyntax syntax = std::make_shared<ReplyRules>(ReplyPlan{});
  return syntax;
}

}  // namespace

class ReplyParser::State {
 public:
  State(ReplySyntax rules, int choice) : rules_(std::move(rules)), text_(rules_->prefill_text) {
    using enum ReplyReader::Thinking;
    const std::uint64_t id_seed = hash_text(std::to_string(choice), rules_->id_seed);
    const ReasoningFormat format = rules_->reasoning_format;
    readers_.emplace_back(*rules_, format == ReasoningFormat::none ? in_content : apart, id_seed);
    if (format == ReasoningFormat::deepseek_legacy) {
      readers_.emplace_back(*rules_, in_content, id_seed);
    }
    for (ReplyReader& reader : readers_) {
      reader.read(rules_->opening + rules_->prefill);
      if (reader.in_content()) reader.flush_whitespace();
    }
    if (!rules_->prefill.empty()) collect();
  }

  ReplyDelta push(std::string_view text, std::span<const Marker> markers) {
    text_ += text;
    const std::string coded = rules_->tokens.code_output(text, markers);
    for (ReplyReader& reader : readers_) reader.read(coded);
    return collect();
  }

  ReplyDelta finish(bool cut_short) {
    for (ReplyReader& reader : readers_) reader.finish(cut_short);
    return collect();
  }

  const Reply& reply() const { return reply_; }
  const std::string& text() const { return text_; }

 private:
  ReplyDelta collect() {
    ReplyDelta delta = readers_.front().take();
    add_delta(delta, reply_);
    if (readers_.size() > 1) delta = readers_.back().take();
    std::erase_if(delta.tool_calls, [](const ToolCallDelta& call) {
      return call.id.empty() && call.arguments.empty();
    });
    return delta;
  }

  ReplySyntax rules_;
  std::vector<ReplyReader> readers_;  // The first makes the reply, and the last the deltas.
  Reply reply_;
  std::string text_;
};

ReplyParser::ReplyParser(ReplySyntax syntax, int choice)
    : state_(std::make_unique<State>(syntax ? std::move(syntax) : ReplySyntax(plain_syntax()),
                                     choice)) {}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

ReplyDelta ReplyParser::push(std::string_view text, std::span<const Marker> markers) {
  return state_->push(text, markers);
}

ReplyDelta ReplyParser::finish(StopReason reason) {
  return state_->finish(reason != StopReason::end_token && reason != StopReason::stop_string);
}

const Reply& ReplyParser::reply() const { return state_->reply(); }

const std::string& ReplyParser::accumulated_text() const { return state_->text(); }

}  // namespace lockstep::chat
