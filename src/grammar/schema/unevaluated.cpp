#include "grammar/schema/unevaluated.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/json_reader.h"

namespace lockstep::grammar {
namespace {

constexpr std::size_t kMaxEvaluationCases = 256;

bool is_applicator(std::string_view keyword) {
  return is_among(keyword, {"$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf", "if",
                            "dependentSchemas", "contains"});
}

/// The members that are evaluated if the value meets `condition`.
struct Evaluated {
  Term condition = kTrue;
  bool all = false;
  std::size_t prefix = 0;  ///< The first so many items.
  Term matching = kFalse;  ///< The keys, or the items, that meet this.

  bool is_empty() const { return !all && prefix == 0 && matching == kFalse; }
};

class EvaluationCases {
 public:
  using Cases = std::vector<Evaluated>;

  EvaluationCases(std::string_view keyword, SubschemaReader& reader, Formula& formula)
      : keyword_(keyword), reader_(reader), formula_(formula) {}

  bool is_for_items() const { return keyword_ == "unevaluatedItems"; }

  /// Whether an unchecked keyword has hidden what is evaluated.
  bool is_uncertain() const { return is_uncertain_; }

  Cases list(const Keywords& keywords, int depth) {
    if (depth > kMaxNesting) refuse_keyword(keyword_, "the schemas beside it nest too deep");
    const Evaluated own = is_for_items() ? own_items(keywords) : own_properties(keywords);
    if (own.all || (depth > 0 && keywords.has(keyword_))) return {Evaluated{.all = true}};
    for (const auto& entry : keywords.unchecked()) {
      is_uncertain_ = is_uncertain_ || is_applicator(entry.first);
    }
    Cases cases{own};
    for (const auto& [keyword, value] : keywords.entries()) {
      if (is_applicator(keyword)) apply(keywords, keyword, *value, depth + 1, cases);
    }
    return cases;
  }

 private:
  Cases list(const Json& schema, int depth) {
    formula_.budget().spend(16 + schema.size());
    return schema.is_object() ? list(reader_.keywords_of(schema), depth) : Cases(1);
  }

  Evaluated own_items(const Keywords& keywords) {
    const Json* items = keywords.find("items");
    const bool old_tuple = items != nullptr && items->is_array();
    const Json* prefix = old_tuple ? items : keywords.find("prefixItems");
    const Json* contains = keywords.find("contains");
    return {.all = keywords.has(old_tuple ? "additionalItems" : "items"),
            .prefix = prefix != nullptr ? prefix->size() : 0,
            .matching = contains != nullptr ? reader_.term_of(*contains) : kFalse};
  }

  Evaluated own_properties(const Keywords& keywords) {
    std::vector<Term> keys;
    StringIn names;
    for (const auto& [keyword, value] : keywords.entries()) {
      if (!is_among(keyword, {"properties", "patternProperties"}) || !value->is_object()) continue;
      formula_.budget().spend(value->size());
      for (const auto& member : value->get_ref<const Json::object_t&>()) {
        if (keyword == "properties") {
          names.texts.push_back(member.first);
        } else if (keywords.is_unchecked(keyword, member.first)) {
          is_uncertain_ = true;
        } else {
          keys.push_back(reader_.key_pattern(member.first));
        }
      }
    }
    if (!names.texts.empty()) keys.push_back(formula_.add(std::move(names)));
    return {.all = keywords.has("additionalProperties"), .matching = formula_.any(std::move(keys))};
  }

  void apply(const Keywords& keywords, std::string_view keyword, const Json& value, int depth,
             Cases& cases) {
    const auto when_matched = [&](const Json& schema, Cases more) {
      const Cases inner = list(schema, depth);
      add_when(reader_.term_of(schema), inner, more);
      return more;
    };
    const auto options = [&]() -> const Json& {
      return JsonReader(value, std::string(keyword)).array();
    };
    if (keyword == "$ref") {
      combine(cases, list(reader_.target_of(keywords.schema(), value), depth));
    } else if (keyword == "allOf") {
      for (const Json& part : options()) combine(cases, list(part, depth));
    } else if (keyword == "anyOf") {
      for (const Json& option : options()) combine(cases, when_matched(option, Cases(1)));
    } else if (keyword == "oneOf") {
      Cases more;
      for (const Json& option : options()) more = when_matched(option, std::move(more));
      combine(cases, more);
    } else if (keyword == "if") {
      const auto branch = [&](std::string_view name) {
        const Json* schema = keywords.find(name);
        return schema != nullptr ? list(*schema, depth) : Cases(1);
      };
      Cases more = when_matched(value, {});
      combine(more, branch("then"));
      const Cases otherwise = branch("else");
      add_when(negated(reader_.term_of(value)), otherwise, more);
      combine(cases, more);
    } else if (keyword == "dependentSchemas" && !is_for_items() && value.is_object()) {
      for (const auto& [name, schema] : value.get_ref<const Json::object_t&>()) {
        Cases more(1);
        const Cases inner = list(schema, depth);
        add_when(formula_.add(ObjectShape{.properties = {Property{name, kTrue, true}}}), inner,
                 more);
        combine(cases, more);
      }
    }
  }

  void add_when(Term condition, const Cases& cases, Cases& result) {
    for (Evaluated one : cases) {
      one.condition = formula_.all(condition, one.condition);
      result.push_back(one);
    }
  }

  /// Replaces `cases` by every pair of one of them and one of `more`.
  void combine(Cases& cases, const Cases& more) {
    if (std::ranges::all_of(more, &Evaluated::is_empty)) return;
    if (cases.size() * more.size() > kMaxEvaluationCases) {
      refuse_keyword(keyword_, fmt::format("the schemas beside it can match in more than {} ways",
                                           kMaxEvaluationCases));
    }
    Cases pairs;
    for (const Evaluated& left : cases) {
      for (const Evaluated& right : more) {
        pairs.push_back({formula_.all(left.condition, right.condition), left.all || right.all,
                         std::max(left.prefix, right.prefix),
                         formula_.any({left.matching, right.matching})});
      }
    }
    cases = std::move(pairs);
  }

  std::string_view keyword_;
  SubschemaReader& reader_;
  Formula& formula_;
  bool is_uncertain_ = false;
};

}  // namespace

bool has_applicators(const Keywords& keywords) {
  const auto applies = [](const auto& entry) { return is_applicator(entry.first); };
  return std::ranges::any_of(keywords.entries(), applies) ||
         std::ranges::any_of(keywords.unchecked(), applies);
}

Term unevaluated_term(const Keywords& keywords, std::string_view keyword, Term leftover,
                      SubschemaReader& reader, Formula& formula) {
  EvaluationCases lister(keyword, reader, formula);
  const EvaluationCases::Cases cases = lister.list(keywords, 0);
  if (lister.is_uncertain()) return formula.add(Unchecked{judged_types(keyword)});
  std::vector<Term> options;
  for (const auto& [condition, all, prefix, matching] : cases) {
    Term rest = kTrue;
    if (!all && lister.is_for_items()) {
      formula.budget().charge(prefix * sizeof(Term));
      rest = formula.add(ArrayShape{.prefix = std::vector<Term>(prefix, kTrue),
                                    .rest = formula.any({matching, leftover})});
    } else if (!all) {
      rest = formula.add(ObjectShape{.rules = {KeyRule{negated(matching), leftover}}});
    }
    options.push_back(formula.all(condition, rest));
  }
  if (options.size() > 1) formula.branching_keywords().insert(keyword);
  return formula.any(std::move(options));
}

}  // namespace lockstep::grammar
