#include "text/properties.h"

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "base/strings.h"

namespace lockstep::text {
namespace {

struct PropertyName {
  std::string_view name;
  std::uint16_t members;
  std::uint16_t extensions;  // Zero for all but scripts.
};

// A set is its edges: the code points at which membership changes. Only those are stored in which
// it differs from an earlier set.
struct StoredSet {
  std::uint16_t base, first_step, steps;
};

#include "text/property_data.inc"

using Edges = std::vector<char32_t>;

Edges edges_in_one(const Edges& left, const Edges& right) {
  Edges edges;
  std::ranges::set_symmetric_difference(left, right, std::back_inserter(edges));
  return edges;
}

Edges edges_of(std::size_t number) {
  if (number == 0) return {};
  const StoredSet& set = kStoredSets[number];
  Edges changes;
  char32_t code = 0;
  for (int step = 0; step < set.steps; ++step) {
    code += kEdgeSteps[set.first_step + step];
    changes.push_back(code);
  }
  return edges_in_one(edges_of(set.base), changes);
}

const PropertyName* find_property(std::string_view name) {
  const PropertyName* row = std::ranges::lower_bound(kPropertyNames, name, {}, &PropertyName::name);
  return row != std::end(kPropertyNames) && row->name == name ? row : nullptr;
}

/// The number of a property's set, or zero.
std::size_t set_named(std::string_view loose, BareScript bare) {
  const std::size_t sign = loose.find_first_of("=:");
  if (sign == std::string_view::npos) {
    const PropertyName* row = find_property(loose);
    if (row == nullptr) return 0;
    const bool extended = row->extensions != 0 && bare == BareScript::with_extensions;
    return extended ? row->extensions : row->members;
  }
  const std::string_view key = loose.substr(0, sign), value = loose.substr(sign + 1);
  if (key == "bc" || key == "bidiclass") {
    const PropertyName* row = find_property(std::string("bidi").append(value));
    return row == nullptr ? 0 : row->members;
  }
  const PropertyName* row = find_property(value);
  if (row == nullptr || row->extensions == 0) return 0;
  if (key == "sc" || key == "script") return row->members;
  return key == "scx" || key == "scriptextensions" ? row->extensions : 0;
}

}  // namespace

std::string loose_name(std::string_view name) {
  std::string loose = ascii_lower(name);
  std::erase_if(loose, [](char byte) { return byte == ' ' || byte == '-' || byte == '_'; });
  return loose;
}

std::optional<std::vector<CodeRange>> property_members(std::string_view loose, BareScript bare) {
  const bool negated = loose.starts_with('^');
  const std::size_t number = set_named(loose.substr(negated ? 1 : 0), bare);
  if (number == 0) return std::nullopt;
  Edges edges = edges_of(number);
  if (negated) edges = edges_in_one(edges, {0, 0xD800, 0xE000, 0x110000});
  std::vector<CodeRange> ranges;
  for (std::size_t at = 0; at < edges.size(); at += 2) {
    ranges.push_back({edges[at], static_cast<char32_t>(edges[at + 1] - 1)});
  }
  return ranges;
}

}  // namespace lockstep::text
