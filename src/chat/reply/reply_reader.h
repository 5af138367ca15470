#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "chat/reply/arguments_writer.h"
#include "chat/reply/reply_rules.h"
#include "chat/reply/tag_scanner.h"

namespace lockstep::chat {

/// Walks a ReplyGraph over coded text, one byte at a time, and collects a delta.
class ReplyReader {
 public:
  enum class Thinking { apart, in_content };

  ReplyReader(const ReplyRules& rules, Thinking thinking, std::uint64_t id_seed);

  void read(std::string_view coded);

  /// Gives up the whitespace that is held in case markup follows.
  void flush_whitespace();

  void finish(bool cut_short);

  /// What has been found since the last call.
  ReplyDelta take() { return std::exchange(delta_, {}); }

  bool in_content() const { return node_ == ReplyGraph::kContent; }

 private:
  /// Content or reasoning, less the whitespace that touches markup.
  struct Prose {
    std::string whitespace;  // It waits to see what follows.
    bool after_markup = false;
    bool started = false;

    void append(std::string_view text, std::string& out);
  };

  const ReplyGraph::Node& node() const { return rules_.graph.nodes[node_]; }

  void read_byte(char byte);
  void read_at_head(char byte);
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
  Prose content_;
  Prose reasoning_;
  std::string slot_;  // The text of the name, key or flag being read.
  std::string key_;
  std::optional<bool> is_string_;
  std::optional<ArgumentsWriter> call_;
  std::size_t call_count_ = 0;
  ReplyDelta delta_;
};

}  // namespace lockstep::chat
