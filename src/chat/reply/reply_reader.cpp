#include "chat/reply/reply_reader.h"

#include <algorithm>

#include "base/hash.h"
#include "chat/reply/call_id.h"
#include "chat/strings.h"

namespace lockstep::chat {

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
    : rules_(rules), thinking_(thinking), id_seed_(id_seed) {}

void ReplyReader::read(std::string_view coded) {
  for (const char byte : coded) read_byte(byte);
  if (in_content() && node().edges.empty()) flush_whitespace();
}

void ReplyReader::flush_whitespace() {
  if (!content_.after_markup) delta_.content += std::exchange(content_.whitespace, {});
}

void ReplyReader::finish(bool cut_short) {
  const std::string held = scanner_.take_held();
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
  for (const char again : text) read_byte(again);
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
    rules_.tokens.append_decoded(edge.tag, tag);
    content_.append(tag, delta_.content);
  } else {
    content_.after_markup = reasoning_.after_markup = true;
  }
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
    case Meaning::is_string: is_string_ = text == "true"; return;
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
  call_.emplace(rules_, name);
  delta_.tool_calls.push_back({.index = call_count_,
                               .id = make_call_id(hash_text("call", id_seed_ + call_count_)),
                               .name = std::move(name)});
  ++call_count_;
}

std::string& ReplyReader::arguments() {
  if (delta_.tool_calls.empty()) delta_.tool_calls.push_back({.index = call_count_ - 1});
  return delta_.tool_calls.back().arguments;
}

}  // namespace lockstep::chat
