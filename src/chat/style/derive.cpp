// The sample turn has two calls, each with two numbers as its arguments. Cutting it at our own
// names, keys and values leaves the template's markup:
//
//   lead-in NAME head KEY middle VALUE between-keys KEY ... VALUE between-calls NAME ... VALUE rest
//
// Calls and parameters are both lists. What stands between two items is the end of one, a separator
// and the start of the next. The text after the last item also starts with an item's end, and the
// text before the first ends with an item's start, so comparing them shows where to cut. How
// strings and nested values are spelled is then found by trying each way on the other samples.

#include "chat/style/derive.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "chat/strings.h"
#include "chat/style/atoms.h"
#include "chat/trial.h"

namespace lockstep::chat {
namespace {

using Text = std::string_view;
using Values = Samples::Values;

/// No markup is as long, and it bounds the work on a template that prints without end.
constexpr std::size_t kMaxSampleBytes = std::size_t{64} << 10;

/// The texts before, between and after the words, which must come in this order. Empty otherwise.
std::vector<std::string> cut_at(Text text, const std::vector<Text>& words) {
  if (text.size() > kMaxSampleBytes) return {};
  std::vector<std::string> pieces;
  for (const Text word : words) {
    const std::size_t at = text.find(word);
    if (at == Text::npos) return {};
    pieces.emplace_back(text.substr(0, at));
    text.remove_prefix(at + word.size());
  }
  pieces.emplace_back(text);
  return pieces;
}

Text after_common_start(Text text, Text other) {
  return text.substr(common_start(text, other).size());
}

Text before_common_end(Text text, Text other) {
  return text.substr(0, text.size() - common_end(text, other).size());
}

Text without_start(Text text, Text start) {
  return text.starts_with(start) ? text.substr(start.size()) : text;
}

/// Replaces our words that a template repeats, and its count of the calls, by their slots.
std::string with_slots(std::string text) {
  const auto replace = [&](const auto& words, Text slot) {
    for (const Text word : words) {
      for (std::size_t at = 0; (at = text.find(word, at)) != std::string::npos;) {
        text.replace(at, word.size(), slot);
      }
    }
  };
  replace(Samples::kIds, "{id}");
  replace(Samples::kNames, "{name_again}");
  replace(Samples::kKeys, "{key_again}");
  std::string pattern;
  for (const Text atom : split_atoms(text)) {
    pattern += atom == "0" || atom == "1" || atom == "2" ? "{index}" : atom;
  }
  return pattern;
}

/// The same for the text between a key and a number, which may say that this is no string.
std::string with_type_slot(Text middle) {
  std::string pattern;
  for (const Text atom : split_atoms(middle)) {
    const bool is_type = atom == "number" || atom == "integer";
    pattern += atom == "false" ? "{is_string}" : is_type ? kTypeSlot : atom;
  }
  return pattern;
}

/// The markup of a list.
struct ListMarkup {
  std::string opening, item_start, item_end, separator, closing;
};

ListMarkup split_list(Text before, Text between, Text after) {
  const Text item_end = common_start(after, between);
  between.remove_prefix(item_end.size());
  return {.opening = std::string(before_common_end(before, between)),
          .item_start = std::string(common_end(before, between)),
          .item_end = std::string(item_end),
          .separator = std::string(before_common_end(between, before)),
          .closing = std::string(after.substr(item_end.size()))};
}

void set_unless_empty(Json& description, const char* field, Text pattern) {
  if (!pattern.empty()) description[field] = pattern;
}

/// What a template puts around any turn of the assistant, and which is no part of the reply.
class TurnFrame {
 public:
  /// `head` and `tail` stand around a plain answer.
  TurnFrame(Text generation_prompt, Text head, Text tail, std::optional<ReasoningTags> tags,
            const tokenizer::Tokenizer& tokenizer)
      : tags_(std::move(tags)), header_(common_start(head, generation_prompt)) {
    for (const Token token : tokenizer.end_tokens()) end_tokens_.push_back(tokenizer.piece(token));
    // Command R's generation prompt has more instructions before the header.
    const Text unmatched = generation_prompt.substr(header_.size());
    if (!trim(after_thinking(unmatched)).empty()) header_ = head;
    content_start_ = after_thinking(head.substr(header_.size()));
    const Text closing = before_end_token(tail);
    if (closing.size() < tail.size()) content_end_ = trim(closing);
    ending_ = closing.size() < tail.size() ? tail.substr(closing.size()) : tail;
  }

  const std::optional<ReasoningTags>& tags() const { return tags_; }
  const std::string& header() const { return header_; }
  const std::string& content_start() const { return content_start_; }
  const std::string& content_end() const { return content_end_; }
  const std::string& ending() const { return ending_; }

  /// The text before a turn's first call, without the header or any empty thinking or content.
  Text start_of_calls(Text text) const {
    text = after_thinking(after_common_start(text, header_));
    if (!trim(content_start_).empty() && text.starts_with(content_start_)) {
      text = without_start(text.substr(content_start_.size()), content_end_);
    }
    return text.substr(std::min(text.find_first_not_of(kWhitespace), text.size()));
  }

  /// The text after a turn's last value, as far as the model writes it.
  Text end_of_calls(Text text) const {
    return trim_end(before_end_token(before_common_end(text, ending_)));
  }

 private:
  Text after_thinking(Text text) const {
    if (!tags_) return text;
    for (const Text tag : {Text(tags_->end), Text(tags_->start)}) {
      if (const std::size_t at = text.find(tag); at != Text::npos) {
        return text.substr(at + tag.size());
      }
    }
    return text;
  }

  Text before_end_token(Text text) const {
    for (const Text token : end_tokens_) {
      if (!token.empty()) text = text.substr(0, text.find(token));
    }
    return text;
  }

  std::optional<ReasoningTags> tags_;
  std::vector<Text> end_tokens_;
  std::string header_;
  std::string content_start_;
  std::string content_end_;
  std::string ending_;  // From the token that ends the turn on.
};

class Deriver {
 public:
  Deriver(const Samples& samples, TurnFrame frame) : samples_(samples), frame_(std::move(frame)) {}

  std::optional<ReplyFormat> run() {
    if (!read_calls()) return std::nullopt;
    const std::vector<Json> descriptions = candidates();
    for (const Values values : {Values::nested, Values::flat}) {
      for (const Json& description : descriptions) {
        auto format = unless_refused([&] { return read_reply_format(description); });
        if (format && samples_.are_read_by(*format, values)) return format;
      }
    }
    return std::nullopt;
  }

 private:
  bool read_calls() {
    const bool both = samples_.shows_both_calls();
    const auto& [first_key, second_key] = Samples::kKeys;
    std::vector<Text> words = {Samples::kNames[0], first_key, Samples::kNumbers[0][0]};
    words.push_back(Samples::kNumbers[0][1]);
    if (both) words.insert(words.end(), {Samples::kNames[1], Samples::kNumbers[1][1]});
    const std::vector<std::string> pieces = cut_at(samples_.calls(Values::numbers, both), words);
    if (pieces.empty() || !contains(pieces[3], second_key)) return false;

    std::string before = with_slots(std::string(frame_.start_of_calls(pieces.front())));
    const std::string after = with_slots(std::string(frame_.end_of_calls(pieces.back())));
    const std::string between = both ? with_slots(pieces[4]) : "";
    // A call that is a message of its own follows the tag that ends any answer.
    if (const Text closing = common_start(before, frame_.ending()); starts_with_tag(closing)) {
      strays_.emplace_back(trim(closing));
      before.erase(0, closing.size());
    }
    // The generation prompt may end with the text that starts each call.
    const Text lead = trim(common_end(frame_.header(), after_common_start(between, after)));
    if (before.empty() || before == lead) before = lead_ = lead;
    calls_ = both ? split_list(before, between, after)
                  : ListMarkup{.item_start = before, .item_end = after};
    if (trim(calls_.opening).empty() && !trim(calls_.closing).empty()) {
      strays_.emplace_back(trim(calls_.closing));
    }
    head_ = with_slots(pieces[1]);
    middle_ = pieces[2];
    between_keys_ = with_slots(pieces[3].substr(0, pieces[3].find(second_key)));
    return true;
  }

  /// The fields that do not depend on how the arguments are written.
  Json describe_turn() const {
    Json description = {{"name", "derived"}, {"parallel", samples_.shows_both_calls()}};
    set_unless_empty(description, "lead", lead_);
    // The lead that follows the thinking belongs to the next block, and the thinking has its own.
    if (const auto& tags = frame_.tags(); tags && !lead_.empty() && tags->end.ends_with(lead_)) {
      description["reasoning_start"] = lead_ + tags->start;
      description["reasoning_end"] = before_common_end(tags->end, lead_);
    }
    const std::string& content_start = frame_.content_start();
    set_unless_empty(description, "content_start",
                     lead_.empty() ? std::string(trim(content_start)) : lead_ + content_start);
    set_unless_empty(description, "content_end", frame_.content_end());
    set_unless_empty(description, "call_separator", calls_.separator);
    if (!trim(calls_.opening).empty()) {
      description["calls"] = calls_.opening + "{calls}" + calls_.closing;
    }
    if (!strays_.empty()) description["habits"]["stray"] = strays_;
    // Some templates write a list as JSON, and a lone value as Python prints it.
    const std::string values =
        samples_.calls(Values::nested, false) + samples_.calls(Values::flag, false);
    description["python_literals"] = contains(values, "True") || contains(values, "'probe");
    return description;
  }

  std::string call_pattern(Text head, Text tail) const {
    // A name needs an exact end if it is all that shows a call.
    const Text exact = head == "\n" ? "{newline}" : head == " " ? "{space}" : head;
    return calls_.item_start + "{name}" + std::string(is_tagged() ? head : exact) + "{arguments}" +
           std::string(tail);
  }

  /// A lead starts answers too, so it does not show a call.
  bool is_tagged() const {
    return lead_.empty() && starts_with_tag(trim(calls_.opening + calls_.item_start));
  }

  /// For arguments that are one object in braces.
  std::optional<Json> describe_object(Json description) const {
    const Text quote = trim_end(middle_, " :");
    const Text head =
        trim_end(Text(head_).substr(0, head_.size() - std::min(head_.size(), quote.size())));
    const std::size_t close = calls_.item_end.find_first_not_of(kWhitespace);
    if (!contains(middle_, ":") || quote.size() > 1 || !head.ends_with('{') ||
        close == std::string::npos || calls_.item_end[close] != '}') {
      return std::nullopt;
    }
    description["call"] =
        call_pattern(head.substr(0, head.size() - 1), calls_.item_end.substr(close + 1));
    description["bare_keys"] = quote.empty();
    description["indented"] = contains(between_keys_, "\n");
    const auto around =
        cut_at(samples_.calls(Values::flat, false), {Samples::kKeys[0], Samples::kText});
    const Text delimiter = around.empty() ? "" : without_start(around[1], middle_);
    if (starts_with_tag(delimiter)) description["string_delimiter"] = delimiter;
    return description;
  }

  /// For arguments that are written one by one.
  std::vector<Json> describe_parameters(Json description) const {
    const ListMarkup list = split_list(head_, between_keys_, calls_.item_end);
    description["call"] = call_pattern(list.opening, list.closing);
    description["parameter"] =
        list.item_start + "{key}" + with_type_slot(middle_) + "{value}" + list.item_end;
    set_unless_empty(description, "parameter_separator", list.separator);
    std::vector<Json> descriptions(4, description);
    for (std::size_t i = 1; i < descriptions.size(); ++i) descriptions[i]["raw_strings"] = true;
    descriptions[2]["cdata"] = true;
    descriptions[3]["array_item"] = "item";
    return descriptions;
  }

  /// The likeliest first.
  std::vector<Json> candidates() const {
    const Json turn = describe_turn();
    const std::optional<Json> object = describe_object(turn);
    std::vector<Json> descriptions;
    for (Json& description : object ? std::vector<Json>(1, *object) : describe_parameters(turn)) {
      // Prose may hold text such as `[{`, so that starts a call only before a function's name.
      if (!is_tagged()) descriptions.emplace_back(description)["untagged"] = true;
      if (lead_.empty()) descriptions.push_back(std::move(description));
    }
    return descriptions;
  }

  const Samples& samples_;
  TurnFrame frame_;
  std::string lead_;
  std::vector<std::string> strays_;
  ListMarkup calls_;
  std::string head_;
  std::string middle_;
  std::string between_keys_;
};

}  // namespace

std::optional<ReasoningTags> derive_reasoning_tags(const Samples& samples) {
  const auto thinking = cut_at(samples.answer(true), {Samples::kThought, Samples::kAnswer});
  const auto plain = cut_at(samples.answer(), {Samples::kAnswer});
  if (thinking.empty() || plain.empty()) return std::nullopt;
  const std::string generation_prompt = samples.generation_prompt().substr(0, kMaxSampleBytes);
  Text start = trim(after_common_start(thinking[0], generation_prompt));
  // The generation prompt may have opened the block.
  const std::vector<Text> atoms = split_atoms(trim_end(thinking[0]));
  if (start.empty() && !atoms.empty()) start = atoms.back();

  Text end = trim(thinking[1]);
  const Text content_start = trim(after_common_start(plain[0], generation_prompt));
  if (end.size() > content_start.size() && end.ends_with(content_start)) {
    end = trim(end.substr(0, end.size() - content_start.size()));
  }
  const bool are_tags = starts_with_tag(start) && starts_with_tag(end) &&
                        std::max(start.size(), end.size()) <= kMaxMarkupBytes;
  if (!are_tags) return std::nullopt;
  return ReasoningTags{std::string(start), std::string(end)};
}

std::optional<ReplyFormat> derive_format(const Samples& samples,
                                         const std::optional<ReasoningTags>& tags,
                                         const tokenizer::Tokenizer& tokenizer) {
  const std::vector<std::string> plain = cut_at(samples.answer(), {Samples::kAnswer});
  if (plain.empty()) return std::nullopt;
  const std::string generation_prompt = samples.generation_prompt().substr(0, kMaxSampleBytes);
  return Deriver(samples, TurnFrame(generation_prompt, plain[0], plain[1], tags, tokenizer)).run();
}

}  // namespace lockstep::chat
