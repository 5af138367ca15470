// Compiles a reply's plan into the graph of tags that its parsers walk.

#include "chat/reply/graph.h"

#include <set>

namespace lockstep::chat {
namespace {

/// Builds each piece of markup from its end backwards, so that a slot knows the tags that can
/// follow it.
class GraphBuilder {
 public:
  using NodeId = ReplyGraph::NodeId;
  using Meaning = ReplyGraph::Meaning;
  using Edge = ReplyGraph::Edge;
  using Edges = std::vector<Edge>;

  GraphBuilder(const ReplyPlan& plan, std::vector<ReplyGraph::Node>& nodes)
      : plan_(plan), format_(plan.format), nodes_(nodes) {}

  void build() {
    using Graph = ReplyGraph;
    for (const Meaning meaning : {Meaning::head, Meaning::content, Meaning::reasoning})
      add(meaning);
    if (format_.reasoning) {
      for (const std::string& tag : plan_.reasoning_starts()) {
        connect(Graph::kHead, {head_edge(tag, Graph::kReasoning)});
      }
      for (const std::string& tag : plan_.reasoning_ends()) {
        connect(Graph::kReasoning, {edge(tag, Graph::kHead)});
      }
    }
    for (const std::string& tag : plan_.content_starts()) {
      connect(Graph::kHead, {head_edge(tag, Graph::kContent)});
    }
    for (const std::string& tag : format_.content_ends) {
      connect(Graph::kContent, {edge(tag, Graph::kHead)});
    }
    for (const std::string& tag : format_.habits.strays) {
      for (const NodeId node : {Graph::kHead, Graph::kContent}) {
        connect(node, {edge(tag, Graph::kHead)});
      }
    }
    if (plan_.may_call()) add_calls();
    for (Graph::Node& node : nodes_) {
      std::vector<std::string_view> tags;
      for (const Edge& one : node.edges) tags.push_back(one.tag);
      node.tags = text::StringAutomaton(tags);
    }
  }

 private:
  void add_calls() {
    // The end of a section may take the content's edges, so these get the openers last.
    Edges from_content;
    for (const CallSpelling& spelling : format_.spellings) {
      const Edges openers = spelling.has_section()
                                ? section(spelling)
                                : calls(spelling, chain(format_.call_separator, ReplyGraph::kHead));
      connect(ReplyGraph::kHead, openers);
      if (plan_.ends_thinking(spelling)) connect(ReplyGraph::kReasoning, openers);
      from_content.insert(from_content.end(), openers.begin(), openers.end());
    }
    // In an answer to a schema, such a tag is part of a string.
    if (!plan_.constrains_content) connect(ReplyGraph::kContent, from_content);
  }

  NodeId add(Meaning meaning, Edges edges = {}) {
    nodes_.push_back({meaning, std::move(edges), text::StringAutomaton()});
    return nodes_.size() - 1;
  }

  Edge edge(std::string_view tag, NodeId target) const {
    return {plan_.tokens.code_markup(tag), target};
  }

  /// Between blocks the reader skips spaces before it looks for a tag.
  Edge head_edge(std::string_view tag, NodeId target) const {
    return edge(tag.size() > 1 && tag.front() == ' ' ? tag.substr(1) : tag, target);
  }

  void connect(NodeId node, const Edges& edges) {
    nodes_[node].edges.insert(nodes_[node].edges.end(), edges.begin(), edges.end());
  }

  Edges edges_of(NodeId node) const { return nodes_[node].edges; }

  /// The node at which to read `parts`, and then go on to `next`.
  NodeId chain(std::span<const MarkupPart> parts, NodeId next) {
    const auto marks = fixed_parts({parts.begin(), parts.end()});
    for (std::size_t at = marks.size(); at > 0; --at) next = node_before(marks[at - 1], next);
    return next;
  }

  NodeId node_before(const MarkupPart& part, NodeId next) {
    switch (part.kind) {
      case MarkupPart::Kind::name: return add(Meaning::name, edges_of(next));
      case MarkupPart::Kind::key: return add(Meaning::key, edges_of(next));
      case MarkupPart::Kind::is_string: return add(Meaning::is_string, edges_of(next));
      case MarkupPart::Kind::value: return add(Meaning::value, edges_of(next));
      case MarkupPart::Kind::arguments:
        return format_.parameter.empty() ? object(next) : parameters(next);
      default: return add(Meaning::markup, {edge(part.text, next)});
    }
  }

  NodeId object(NodeId next) {
    return add(Meaning::markup, {edge("{", add(Meaning::object, {edge("", next)}))});
  }

  /// Where a repetition starts, and where each of its items ends.
  struct Repetition {
    NodeId first;
    NodeId after_item;
  };

  /// One or more items, and then one of `exits`. `item` builds one that leads to the given node.
  template <class Item>
  Repetition repeat(const Item& item, const Markup& separator, const Edges& exits) {
    const NodeId first = add(Meaning::markup);
    const NodeId after_item = chain(separator, first);
    connect(after_item, exits);
    const NodeId start = item(after_item);
    nodes_[first].meaning = nodes_[start].meaning;
    connect(first, edges_of(start));
    return {first, after_item};
  }

  NodeId parameters(NodeId next) {
    Edges exits = edges_of(next);
    for (Edge& exit : exits) exit.ends_parameters = true;
    const auto parameter = [&](NodeId after) { return chain(format_.parameter, after); };
    const NodeId first = repeat(parameter, format_.parameter_separator, exits).first;
    // The `<` of `<{key}>` is found before `</call>` is complete, so the rest of that tag is
    // looked for in place of the key.
    for (const Edge& start : edges_of(first)) {
      for (Edge exit : exits) {
        if (start.ends_parameters || !exit.tag.starts_with(start.tag)) continue;
        exit.tag.erase(0, start.tag.size());
        connect(start.target, {exit});
      }
    }
    connect(first, exits);  // There may be none.
    return first;
  }

  Edges calls(const CallSpelling& spelling, NodeId next) {
    return spelling.untagged ? untagged_calls(spelling, next) : tagged_calls(spelling, next);
  }

  Edges tagged_calls(const CallSpelling& spelling, NodeId next) {
    Edges edges;
    for (const Markup& call : spelling.call) edges.push_back(edges_of(chain(call, next)).front());
    return edges;
  }

  Edges untagged_calls(const CallSpelling& spelling, NodeId next) {
    Edges edges;
    std::vector<NodeId> rests;
    for (const Markup& call : spelling.call) {
      rests.push_back(chain(std::span(call).subspan(opener_parts(call).end), next));
    }
    for (const CallOpener& opener : call_openers(spelling, plan_.tools)) {
      const std::string prefix = opener_prefix(spelling.call[opener.alternative]);
      for (const std::string& tag : std::set{opener.text, prefix + opener.text}) {
        edges.push_back(edge(tag, rests[opener.alternative]));
        edges.back().function = opener.function;
      }
    }
    return edges;
  }

  Edges section(const CallSpelling& spelling) {
    const std::span<const MarkupPart> parts = spelling.section;
    const std::size_t slot = find_part(spelling.section, MarkupPart::Kind::calls);
    const Edges exits = edges_of(chain(parts.subspan(slot + 1), ReplyGraph::kContent));
    const auto call = [&](NodeId after) {
      if (spelling.call.size() == 1) return chain(spelling.call.front(), after);
      return add(Meaning::markup, tagged_calls(spelling, after));
    };
    const auto [first, after_call] = repeat(call, format_.call_separator, exits);
    return spelling.untagged ? untagged_calls(spelling, after_call)
                             : edges_of(chain(parts.first(slot), first));
  }

  const ReplyPlan& plan_;
  const ReplyFormat& format_;
  std::vector<ReplyGraph::Node>& nodes_;
};

}  // namespace

ReplyGraph::ReplyGraph(const ReplyPlan& plan) { GraphBuilder(plan, nodes).build(); }

ReplyRules::ReplyRules(const ReplyPlan& plan)
    : graph(plan),
      tokens(plan.tokens),
      raw_strings(plan.format.raw_strings),
      cdata(plan.format.cdata) {
  const ReplyFormat& format = plan.format;
  if (format.reasoning) reasoning_end = tokens.code_markup(format.reasoning->end);
  const std::string delimiter = tokens.code_markup(format.string_delimiter);
  const std::string_view delimiters[] = {delimiter};
  values = {format.bare_keys, text::StringAutomaton(delimiters)};
  if (!raw_strings) return;
  const std::size_t value = find_part(format.parameter, MarkupPart::Kind::value);
  value_prefix = cdata ? std::string(kCdataStart) : gap_at(format.parameter, value - 1);
  value_suffix = gap_at(format.parameter, value + 1);
  for (const Tool& tool : plan.tools) schemas.emplace(tool.name, tool.parameters);
  if (format.array_item.empty()) return;
  const std::string tag_start = tokens.code_markup(format.parameter.front().text);
  const std::string_view tag_starts[] = {tag_start};
  elements = {text::StringAutomaton(tag_starts), format.array_item};
}

}  // namespace lockstep::chat
