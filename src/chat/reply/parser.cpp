// Walks the graph of a reply over the output, and collects what it finds into deltas.

#include "chat/reply/parser.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/hash.h"
#include "chat/reply/arguments.h"
#include "chat/reply/format.h"
#include "chat/reply/graph.h"
#include "chat/reply/values.h"
#include "chat/strings.h"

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

/// Walks a ReplyGraph over coded text, one byte at a time, and collects a delta.
class ReplyReader {
 public:
  enum class Thinking { apart, in_content };

  ReplyReader(const ReplyRules& rules, Thinking thinking, std::uint64_t id_seed);

  void read(std::string_view coded);

  /// Emits the whitespace that was held back in case markup follows.
  void flush_whitespace();

  void finish(bool cut_short);

  /// What has been found since the last call.
  ReplyDelta take() { return std::exchange(delta_, {}); }

  bool in_content() const { return node_ == ReplyGraph::kContent; }

 private:
  /// Content or reasoning, less the whitespace that touches markup.
  struct Prose {
    std::string whitespace;  // Held back until it is clear whether markup follows.
    bool after_markup = false;
    bool started = false;

    void append(std::string_view text, std::string& out);
  };

  const ReplyGraph::Node& node() const { return rules_.graph.nodes[node_]; }

  void read_byte(char byte);
  void read_at_head(char byte);
  std::string without_lead(std::string text);
  void accept_text(std::string_view coded);
  void accept_content(std::string_view coded);
  void follow(const ReplyGraph::Edge& edge);
  void leave_node();
  void enter_node();
  void begin_call(std::string name);
  std::string& arguments();

  const ReplyRules& rules_;
  Thinking thinking_;
  std::uint64_t id_seed_;

  ReplyGraph::NodeId node_ = ReplyGraph::kHead;
  TagScanner scanner_;
  bool holds_lead_;  // The scanner's text starts with the format's lead.
  Prose content_;
  Prose reasoning_;
  std::string slot_;  // The text of the name, key or flag being read.
  std::string key_;
  std::optional<bool> is_string_;
  std::unique_ptr<ArgumentsWriter> call_;
  std::size_t call_count_ = 0;
  ReplyDelta delta_;
};

using Meaning = ReplyGraph::Meaning;

void ReplyReader::Prose::append(std::string_view text, std::string& out) {
  for (const char byte : text) {
    if (is_space(byte)) {
      if (!after_markup) whitespace += byte;
      continue;
    }
    if (started || !after_markup) out += whitespace;
    whitespace.clear();
    out += byte;
    started = true;
    after_markup = false;
  }
}

ReplyReader::ReplyReader(const ReplyRules& rules, Thinking thinking, std::uint64_t id_seed)
    : rules_(rules), thinking_(thinking), id_seed_(id_seed), holds_lead_(rules.opening_is_lead) {}

void ReplyReader::read(std::string_view coded) {
  for (const char byte : coded) read_byte(byte);
  if (in_content() && node().edges.empty()) flush_whitespace();
}

void ReplyReader::flush_whitespace() {
  if (!content_.after_markup) delta_.content += std::exchange(content_.whitespace, {});
}

void ReplyReader::finish(bool cut_short) {
  const std::string held = without_lead(scanner_.take_held());
  const auto is_token = [&](char byte) { return rules_.tokens.find(byte) != nullptr; };
  const bool is_prose = node_ <= ReplyGraph::kReasoning;
  if (!held.empty() && (cut_short || !is_prose || std::ranges::any_of(held, is_token))) return;
  accept_text(held);
  flush_whitespace();
}

void ReplyReader::read_byte(char byte) {
  const Meaning meaning = node().meaning;
  if (meaning == Meaning::head) return read_at_head(byte);
  if (meaning == Meaning::object || (meaning == Meaning::value && call_->is_open())) {
    accept_text(scanner_.take_held() + byte);
    if (meaning == Meaning::object && !call_->is_open()) follow(node().edges.front());
    return;
  }
  std::string text;
  const std::optional<std::size_t> tag = scanner_.push(node().tags, byte, text);
  accept_text(text);
  if (tag) follow(node().edges[*tag]);
}

void ReplyReader::read_at_head(char byte) {
  if (!scanner_.holding() && is_space(byte) && !node().edges.empty()) {
    return accept_content({&byte, 1});
  }
  std::string text;
  const std::optional<std::size_t> tag = scanner_.push(node().tags, byte, text);
  if (text.empty()) {
    if (tag) follow(node().edges[*tag]);
    return;
  }
  // A control token that starts nothing, such as Llama's <|python_tag|>, is not yet content.
  const MarkupTokens::Entry* token = rules_.tokens.find(byte);
  if (text.size() == 1 && text.front() == byte && token != nullptr && token->is_control) return;
  // At most one tag's length is read twice.
  text += tag ? node().edges[*tag].tag : scanner_.take_held();
  node_ = ReplyGraph::kContent;
  for (const char again : without_lead(std::move(text))) read_byte(again);
}

std::string ReplyReader::without_lead(std::string text) {
  if (std::exchange(holds_lead_, false) && text.starts_with(rules_.opening)) {
    text.erase(0, rules_.opening.size());
  }
  return text;
}

void ReplyReader::accept_text(std::string_view coded) {
  if (coded.empty()) return;
  switch (node().meaning) {
    case Meaning::head:
    case Meaning::content: return accept_content(coded);
    case Meaning::reasoning: {
      std::string text;
      rules_.tokens.append_decoded(coded, text);
      if (thinking_ == Thinking::in_content) return content_.append(text, delta_.content);
      return reasoning_.append(text, delta_.reasoning_content);
    }
    case Meaning::markup: return;
    case Meaning::name:
    case Meaning::key:
    case Meaning::is_string: slot_ += coded; return;
    case Meaning::value:
    case Meaning::object: return call_->push(coded, arguments());
  }
}

void ReplyReader::accept_content(std::string_view coded) {
  for (const char& byte : coded) {
    const std::string_view text(&byte, 1);
    const MarkupTokens::Entry* token = rules_.tokens.find(byte);
    // A model whose thinking was closed for it often closes it again.
    if (token != nullptr && (token->is_control || text == rules_.reasoning_end)) continue;
    content_.append(token != nullptr ? token->spelling : text, delta_.content);
  }
}

void ReplyReader::follow(const ReplyGraph::Edge& edge) {
  const bool is_reasoning_tag =
      node_ == ReplyGraph::kReasoning || edge.target == ReplyGraph::kReasoning;
  if (is_reasoning_tag && thinking_ == Thinking::in_content) {
    std::string tag;
    // A call that ends the thinking stands in for the closing tag.
    const bool starts_call = edge.target > ReplyGraph::kReasoning;
    rules_.tokens.append_decoded(starts_call ? rules_.reasoning_end : edge.tag, tag);
    content_.append(tag, delta_.content);
  } else {
    content_.after_markup = reasoning_.after_markup = true;
  }
  holds_lead_ = false;
  leave_node();
  if (!edge.function.empty()) begin_call(edge.function);
  if (edge.ends_parameters) call_->end_parameters(arguments());
  node_ = edge.target;
  enter_node();
}

void ReplyReader::leave_node() {
  const std::string slot = std::exchange(slot_, {});
  const std::string_view text = trim(slot);
  switch (node().meaning) {
    case Meaning::name: {
      // Optional markup may follow the name.
      const auto ends_name = [&](char byte) {
        return !is_name_byte(byte) || rules_.tokens.find(byte) != nullptr;
      };
      return begin_call({text.begin(), std::ranges::find_if(text, ends_name)});
    }
    case Meaning::key: key_.clear(); return rules_.tokens.append_decoded(text, key_);
    case Meaning::is_string: is_string_ = text == "true" || text == "string"; return;
    case Meaning::value: return call_->end_parameter(arguments());
    default: return;
  }
}

void ReplyReader::enter_node() {
  if (node().meaning == Meaning::value) {
    call_->begin_parameter(key_, std::exchange(is_string_, std::nullopt), arguments());
  } else if (node().meaning == Meaning::object) {
    call_->push("{", arguments());
  }
}

void ReplyReader::begin_call(std::string name) {
  call_ = std::make_unique<ArgumentsWriter>(rules_, name);
  delta_.tool_calls.push_back({.index = call_count_,
                               .id = make_call_id(hash_text("call", id_seed_ + call_count_)),
                               .name = std::move(name)});
  ++call_count_;
}

std::string& ReplyReader::arguments() {
  if (delta_.tool_calls.empty()) delta_.tool_calls.push_back({.index = call_count_ - 1});
  return delta_.tool_calls.back().arguments;
}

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

bool starts_in_content(const ReplyRules& rules) {
  ReplyReader reader(rules, ReplyReader::Thinking::apart, 0);
  reader.read(rules.opening + rules.prefill);
  return reader.in_content();
}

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
