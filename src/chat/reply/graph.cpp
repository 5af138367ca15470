#include "chat/reply/graph.h"

#include <nlohmann/json.hpp>
#include <set>

#include "chat/prompt/template_context.h"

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
      connect(Graph::kHead, {head_edge(format_.reasoning->start, Graph::kReasoning)});
      connect(Graph::kReasoning, {edge(format_.reasoning->end, Graph::kHead)});
    }
    for (const std::string& tag : format_.content_starts) {
      connect(Graph::kHead, {head_edge(tag, Graph::kContent)});
    }
    for (const std::string& tag : format_.content_ends) {
      connect(Graph::kContent, {edge(tag, Graph::kHead)});
    }
    if (plan_.may_call()) {
      const Edges openers = format_.has_section() ? section() : calls(Graph::kHead);
      connect(Graph::kHead, openers);
      // In an answer to a schema, such a tag is part of a string.
      if (!plan_.constrains_content) connect(Graph::kContent, openers);
    }
    for (Graph::Node& node : nodes_) {
      std::vector<std::string_view> tags;
      for (const Edge& one : node.edges) tags.push_back(one.tag);
      node.tags = text::StringAutomaton(tags);
    }
  }

 private:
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

  /// One or more items, and then one of `exits`. `item` builds one that leads to the given node.
  template <class Item>
  NodeId repeat(const Item& item, const Markup& separator, const Edges& exits) {
    const NodeId first = add(Meaning::markup);
    const NodeId after_item = chain(separator, first);
    connect(after_item, exits);
    const NodeId start = item(after_item);
    nodes_[first].meaning = nodes_[start].meaning;
    connect(first, edges_of(start));
    return first;
  }

  NodeId parameters(NodeId next) {
    Edges exits = edges_of(next);
    for (Edge& exit : exits) exit.ends_parameters = true;
    const NodeId first = repeat([&](NodeId after) { return chain(format_.parameter, after); },
                                format_.parameter_separator, exits);
    connect(first, exits);  // There may be none.
    return first;
  }

  Edges calls(NodeId next) {
    Edges edges;
    if (!format_.untagged) {
      for (const Markup& call : format_.call) edges.push_back(edges_of(chain(call, next)).front());
      return edges;
    }
    std::vector<NodeId> rests;
    for (const Markup& call : format_.call) {
      rests.push_back(chain(std::span(call).subspan(opener_parts(call).end), next));
    }
    for (const CallOpener& opener : call_openers(format_, plan_.tools)) {
      const std::string prefix = opener_prefix(format_.call[opener.alternative]);
      for (const std::string& tag : std::set{opener.text, prefix + opener.text}) {
        edges.push_back(edge(tag, rests[opener.alternative]));
        edges.back().function = opener.function;
      }
    }
    return edges;
  }

  Edges section() {
    const std::span<const MarkupPart> parts = format_.section;
    const std::size_t slot = find_part(format_.section, MarkupPart::Kind::calls);
    const Edges exits = edges_of(chain(parts.subspan(slot + 1), ReplyGraph::kContent));
    const auto call = [&](NodeId after) {
      if (format_.call.size() == 1) return chain(format_.call.front(), after);
      return add(Meaning::markup, calls(after));
    };
    return edges_of(chain(parts.first(slot), repeat(call, format_.call_separator, exits)));
  }

  const ReplyPlan& plan_;
  const ReplyFormat& format_;
  std::vector<ReplyGraph::Node>& nodes_;
};

}  // namespace

ReplyGraph::ReplyGraph(const ReplyPlan& plan) { GraphBuilder(plan, nodes).build(); }

ReplyRules::ReplyRules(const ReplyPlan& plan)
    : graph(plan), tokens(plan.tokens), raw_strings(plan.format.raw_strings) {
  const ReplyFormat& format = plan.format;
  if (format.reasoning) reasoning_end = tokens.code_markup(format.reasoning->end);
  const std::string delimiter = tokens.code_markup(format.string_delimiter);
  const std::string_view delimiters[] = {delimiter};
  values = {format.bare_keys, text::StringAutomaton(delimiters)};
  if (!raw_strings) return;
  const std::size_t value = find_part(format.parameter, MarkupPart::Kind::value);
  value_prefix = gap_at(format.parameter, value - 1);
  value_suffix = gap_at(format.parameter, value + 1);
  for (const Tool& tool : plan.tools) types.emplace(tool.name, parameters_of(tool));
}

}  // namespace lockstep::chat
