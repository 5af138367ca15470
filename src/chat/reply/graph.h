// A reply format compiled for parsing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "chat/reply/arguments.h"
#include "chat/reply/plan.h"
#include "chat/reply/values.h"

namespace lockstep::chat {

/// At each node the text has one meaning, until one of the node's tags leads to another node.
struct ReplyGraph {
  using NodeId = std::size_t;
  static constexpr NodeId kHead = 0;
  static constexpr NodeId kContent = 1;
  static constexpr NodeId kReasoning = 2;

  enum class Meaning : std::uint8_t {
    head,  ///< Between blocks. A tag counts only if it comes first; other text is content.
    content,
    reasoning,
    markup,  ///< Skipped.
    name,
    key,
    is_string,
    value,   ///< Of one parameter.
    object,  ///< All the arguments, after the opening brace. Its end takes the only edge.
  };

  struct Edge {
    std::string tag;  ///< Coded.
    NodeId target;
    std::string function;  ///< The name that the tag holds, if it does.
    bool ends_parameters = false;
  };

  struct Node {
    Meaning meaning;
    std::vector<Edge> edges;
    text::StringAutomaton tags;  ///< Those of `edges`, in order.
  };

  explicit ReplyGraph(const ReplyPlan& plan);

  std::vector<Node> nodes;
};

/// All that the parsers of one request share.
struct ReplyRules {
  explicit ReplyRules(const ReplyPlan& plan);

  ReplyGraph graph;
  MarkupTokens tokens;
  std::string reasoning_end;  ///< Coded.

  ValueSyntax values;
  bool raw_strings;
  bool cdata;
  std::string value_prefix;  ///< Text around a raw value that is not part of it.
  std::string value_suffix;
  std::optional<ElementSyntax> elements;  ///< If values nest as elements.
  /// For raw strings, each function's schema as text. Only a function that is called has it parsed.
  std::map<std::string, std::string, std::less<>> schemas;

  ReasoningFormat reasoning_format = ReasoningFormat::automatic;
  std::uint64_t id_seed = 0;

  // The end of the prompt, which is the start of the reply. The first two are coded.
  std::string opening;
  std::string prefill;
  std::string prefill_text;
  bool opening_is_lead = false;  ///< It only starts a tag, and is no text if that never follows.
};

}  // namespace lockstep::chat
