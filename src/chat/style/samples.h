// Small turns of an assistant, as one template renders them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "chat/prompt/chat_template.h"
#include "chat/reply/format.h"

namespace lockstep::chat {

/// A rendering is the text after the user's question. It is empty if the template refuses.
class Samples {
 public:
  // The words that the samples are made of. No template has them in its own text. The keys are in
  // alphabetical order, since some templates sort them.
  static constexpr std::string_view kThought = "probe_thought";
  static constexpr std::string_view kAnswer = "probe_answer";
  static constexpr std::string_view kText = "probe_text";
  static constexpr std::string_view kNames[] = {"probe_first", "probe_second"};
  static constexpr std::string_view kIds[] = {"probeIdAa", "probeIdBb"};
  static constexpr std::string_view kKeys[] = {"probe_key_a", "probe_key_b"};
  static constexpr std::string_view kNumbers[2][2] = {{"7001", "7002"}, {"7003", "7004"}};

  /// The two arguments of each sample call.
  enum class Values {
    numbers,  ///< Those of kNumbers, which no format puts in quotes.
    flat,     ///< kText and a number.
    flag,     ///< True and a number.
    nested,   ///< A string that may need escaping, and a list.
  };

  Samples(const ChatTemplate& chat, const Json* variables) : chat_(chat), variables_(variables) {}

  std::string generation_prompt() const;
  /// A turn that says kAnswer, after kThought if it `thinks`.
  std::string answer(bool thinks = false) const;
  std::string calls(Values values, bool both) const;
  /// A whole prompt with tools, a call and its result.
  std::string whole_exchange() const;

  /// Whether the template can show two calls in one turn.
  bool shows_both_calls() const { return !chat_.dialect().single_calls; }

  /// Whether a parser of this format finds the very calls that were rendered.
  bool are_read_by(const ReplyFormat& format, Values values) const;

 private:
  std::string render(std::vector<Message> turns, Values values, bool add_generation_prompt) const;
  std::string reply(std::vector<Message> turns, Values values = Values::numbers) const;

  const ChatTemplate& chat_;
  const Json* variables_;
};

}  // namespace lockstep::chat
