#include "grammar/schema/reader.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "base/json_reader.h"
#include "grammar/schema/formats.h"
#include "grammar/schema/references.h"
#include "grammar/schema/unevaluated.h"

namespace lockstep::grammar {
namespace {

using Terms = std::vector<Term>;

JsonReader checked(const Json& value, std::string_view keyword) {
  return {value, std::string(keyword)};
}

const Json::object_t& members_of(const Json& value, std::string_view keyword) {
  return checked(value, keyword).object().get_ref<const Json::object_t&>();
}

/// Whether each option lists its own strings, so that no two can hold at once.
bool lists_distinct_strings(const Json& options) {
  std::unordered_set<std::string_view> seen;
  const auto is_new = [&](const Json& value) {
    return value.is_string() && seen.insert(value.get_ref<const std::string&>()).second;
  };
  return std::all_of(options.begin(), options.end(), [&](const Json& option) {
    if (option.contains("const")) return is_new(option["const"]);
    return option.contains("enum") &&
           std::all_of(option["enum"].begin(), option["enum"].end(), is_new);
  });
}

class FormulaReader final : public SubschemaReader {
 public:
  FormulaReader(const Json& root, const UncheckedLists& unchecked, Formula& formula)
      : root_(root), draft_(declared_draft(root)), unchecked_(unchecked), formula_(formula) {}

  // Targets wait in a queue, so only the nesting of the JSON text deepens the recursion.
  SchemaReading read_all() {
    reading_.root = reference(root_, "#");
    while (!pending_.empty()) {
      const auto [term, schema] = pending_.back();
      pending_.pop_back();
      std::get<Reference>(formula_.clause(term)).target =
          read(*schema, schema == &root_ ? "root" : "$ref");
    }
    return std::move(reading_);
  }

  Keywords keywords_of(const Json& schema) const override { return {schema, draft_, unchecked_}; }

  const Json& target_of(const Json& holder, const Json& uri) override {
    if (!references_) references_.emplace(root_);
    return references_->resolve(holder, checked(uri, "$ref").text());
  }

  Term term_of(const Json& schema) override {
    const auto known = terms_.find(&schema);
    return known != terms_.end() ? known->second : reference(schema, "#");
  }

  Term key_pattern(std::string_view source) override {
    return pattern(source, "patternProperties");
  }

 private:
  Term reference(const Json& target, std::string_view uri) {
    const auto [known, added] = targets_.emplace(&target, kTrue);
    if (added) {
      known->second = formula_.add(Reference{uri});
      pending_.emplace_back(known->second, &target);
    }
    return known->second;
  }

  /// `under` is the keyword that holds the schema.
  Term read(const Json& schema, std::string_view under) {
    if (schema.is_boolean()) return schema.get<bool>() ? kTrue : kFalse;
    if (!schema.is_object()) reject_keyword(under, schema, "an object, true or false");
    const Keywords keywords = keywords_of(schema);
    Terms parts;
    Terms on_strings;
    for (const auto& [keyword, value] : keywords.entries()) {
      if (keyword == "properties") {
        add_properties(keywords, parts);
      } else if (keyword == "$ref") {
        const Json& target = target_of(schema, *value);
        parts.push_back(reference(target, value->get_ref<const std::string&>()));
      } else {
        parts.push_back(single_keyword(keyword, *value, keywords));
        if (keyword == "pattern" || keyword == "format") on_strings.push_back(parts.back());
      }
    }
    if (keywords.find("properties") == nullptr) add_properties(keywords, parts);
    parts.push_back(array_shape(keywords));
    const StringLength length{keywords.count("minLength", 0),
                              keywords.count("maxLength", kUnbounded)};
    if (length.min > 0 || length.max != kUnbounded) {
      parts.push_back(on_strings.emplace_back(formula_.add(length)));
    }
    add_unevaluated(keywords, parts);
    add_unchecked(keywords, parts);
    const Term term = terms_[&schema] = formula_.all(parts);
    if (is_among(under, {"properties", "items", "prefixItems", "additionalProperties"})) {
      reading_.members.emplace_back(&schema, term);
    }
    if (on_strings.size() > 1) reading_.strings.emplace_back(&schema, formula_.all(on_strings));
    return term;
  }

  Term unchecked(TypeMask mask) { return formula_.add(Unchecked{mask}); }

  void add_unchecked(const Keywords& keywords, Terms& parts) {
    for (const auto& [keyword, value] : keywords.unchecked()) {
      parts.push_back(unchecked(judged_types(keyword)));
      // The keys that it would have offered are not known, so any are invited.
      if (*value != false &&
          is_among(keyword, {"$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf",
                             "additionalProperties", "unevaluatedProperties"})) {
        parts.push_back(formula_.add(ObjectShape{.rules = {KeyRule{kTrue, kTrue}}}));
      }
    }
  }

  void add_unevaluated(const Keywords& keywords, Terms& parts) {
    for (const std::string_view keyword : {"unevaluatedProperties", "unevaluatedItems"}) {
      const Json* schema = keywords.find(keyword);
      if (schema == nullptr || is_open_schema(*schema) || !has_applicators(keywords)) continue;
      parts.push_back(unevaluated_term(keywords, keyword, read(*schema, keyword), *this, formula_));
    }
  }

  Term read_optional(const Keywords& keywords, std::string_view keyword) {
    const Json* schema = keywords.find(keyword);
    return schema == nullptr ? kTrue : read(*schema, keyword);
  }

  Terms read_list(const Json& schemas, std::string_view keyword) {
    Terms terms;
    for (const Json& schema : checked(schemas, keyword).array())
      terms.push_back(read(schema, keyword));
    return terms;
  }

  /// kTrue for the keywords that are read together with others.
  Term single_keyword(std::string_view keyword, const Json& value, const Keywords& keywords) {
    using Kind = NumberTest::Kind;
    if (keyword == "type") return type(value);
    if (keyword == "enum")
      return values(checked(value, keyword).array().get_ref<const Json::array_t&>());
    if (keyword == "const") return values({&value, 1});
    if (keyword == "allOf") return formula_.all(read_list(value, keyword));
    if (keyword == "pattern") return pattern(checked(value, keyword).text(), keyword);
    if (keyword == "format") {
      const std::string& name = checked(value, keyword).text();
      const auto source = format_pattern(name);
      return source ? formula_.add(StringPattern{*source, Anchoring::whole, keyword, name}) : kTrue;
    }
    if (keyword == "minimum" || keyword == "maximum") {
      // In draft 4, the exclusive keywords are flags on these two.
      const bool lower = keyword == "minimum";
      const Json* flag = keywords.find(lower ? "exclusiveMinimum" : "exclusiveMaximum");
      if (flag != nullptr && *flag == true) {
        return number(lower ? Kind::above : Kind::below, value, keyword);
      }
      return number(lower ? Kind::at_least : Kind::at_most, value, keyword);
    }
    if (keyword.starts_with("exclusive") && !value.is_boolean()) {
      return number(keyword == "exclusiveMinimum" ? Kind::above : Kind::below, value, keyword);
    }
    if (keyword == "multipleOf") return number(Kind::multiple, value, keyword);
    if (keyword == "propertyNames") {
      return formula_.add(ObjectShape{.rules = {{negated(read(value, keyword)), kFalse}}});
    }
    if (keyword == "$dynamicRef" || keyword == "$recursiveRef") {
      refuse_keyword(keyword, "its target depends on the path taken; use '$ref'");
    }
    const std::optional<Term> cases = branching_keyword(keyword, value, keywords);
    if (cases) formula_.branching_keywords().insert(keyword);
    return cases.value_or(kTrue);
  }

  std::optional<Term> branching_keyword(std::string_view keyword, const Json& value,
                                        const Keywords& keywords) {
    if (keyword == "anyOf" || keyword == "oneOf") {
      Terms options = read_list(value, keyword);
      if (keywords.is_unchecked(keyword, "")) {
        const Term anything = unchecked(kEveryType);
        return formula_.all(formula_.any(std::move(options)), anything);
      }
      if (keyword == "anyOf" || lists_distinct_strings(value)) {
        return formula_.any(std::move(options));
      }
      return formula_.add(OneOf{std::move(options)});
    }
    if (keyword == "not") return negated(read(value, keyword));
    if (keyword == "if") {
      const Term condition = read(value, keyword);
      const Term then = read_optional(keywords, "then");
      const Term otherwise = read_optional(keywords, "else");
      if (then == otherwise) return then;
      return formula_.any(
          {formula_.all(condition, then), formula_.all(negated(condition), otherwise)});
    }
    if (!keyword.starts_with("dependen")) return std::nullopt;
    Terms parts;
    for (const auto& [name, needs] : members_of(value, keyword)) {
      const Term absent = formula_.add(ObjectShape{.properties = {{name, kFalse}}});
      const Term present = formula_.add(ObjectShape{.properties = {{name, kTrue, true}}});
      const Term consequence =
          needs.is_array() ? require(names(needs, keyword)) : read(needs, keyword);
      parts.push_back(formula_.any({absent, formula_.all(present, consequence)}));
    }
    return formula_.all(parts);
  }

  Term type(const Json& value) {
    static const std::unordered_map<std::string_view, TypeMask> masks{
        {"null", kNullType},     {"boolean", kTrueType | kFalseType},
        {"number", kNumberType}, {"integer", 0},
        {"string", kStringType}, {"array", kArrayType},
        {"object", kObjectType}};
    TypeMask mask = 0;
    bool integer = false;
    for (const Json& name : value.is_array() ? value.get_ref<const Json::array_t&>()
                                             : std::span<const Json>(&value, 1)) {
      const auto found = masks.find(checked(name, "type").text());
      if (found == masks.end()) reject_keyword("type", name, "the name of a JSON type");
      mask |= found->second;
      integer = integer || found->second == 0;
    }
    if (!integer || (mask & kNumberType) != 0) return formula_.types(mask);
    if (integer_ == kTrue) integer_ = formula_.add(NumberTest{NumberTest::Kind::integer});
    return formula_.all(formula_.types(mask | kNumberType), integer_);
  }

  Term pattern(std::string_view source, std::string_view keyword) {
    const auto [known, added] = patterns_.emplace(source, kTrue);
    if (added) known->second = formula_.add(StringPattern{source, Anchoring::anywhere, keyword});
    return known->second;
  }

  Term number(NumberTest::Kind kind, const Json& value, std::string_view keyword) {
    if (!value.is_number()) reject_keyword(keyword, value, "a number");
    if (kind == NumberTest::Kind::multiple && value.get<double>() <= 0) {
      reject_keyword(keyword, value, "a number above zero");
    }
    return formula_.add(NumberTest{kind, value.get<double>(), dump_json(value)});
  }

  Term values(std::span<const Json> list) {
    StringIn strings;
    Terms options;
    for (const Json& value : list) {
      if (value.is_string()) {
        strings.texts.push_back(value.get_ref<const std::string&>());
      } else {
        options.push_back(other_value(value));
      }
    }
    if (!strings.texts.empty()) options.push_back(typed(kStringType, std::move(strings)));
    return formula_.any(std::move(options));
  }

  Term typed(TypeMask type, Clause clause) {
    const Term test = formula_.add(std::move(clause));
    return formula_.all(formula_.types(type), test);
  }

  Term other_value(const Json& value) {
    if (value.is_null()) return formula_.types(kNullType);
    if (value.is_boolean()) return formula_.types(value.get<bool>() ? kTrueType : kFalseType);
    if (value.is_number()) {
      const Term test = number(NumberTest::Kind::equal, value, "const");
      return formula_.all(formula_.types(kNumberType), test);
    }
    if (value.is_array()) {
      const auto size = static_cast<std::uint32_t>(value.size());
      ArrayShape shape{.min = size, .max = size};
      for (const Json& item : value) shape.prefix.push_back(values({&item, 1}));
      return typed(kArrayType, std::move(shape));
    }
    ObjectShape shape{.rules = {{kTrue, kFalse}}};
    for (const auto& [name, member] : members_of(value, "const")) {
      shape.properties.push_back({name, values({&member, 1}), true, true});
    }
    return typed(kObjectType, std::move(shape));
  }

  static std::vector<std::string_view> names(const Json& list, std::string_view keyword) {
    std::vector<std::string_view> result;
    std::unordered_set<std::string_view> seen;
    for (const Json& name : checked(list, keyword).array()) {
      const std::string& text = checked(name, keyword).text();
      if (seen.insert(text).second) result.push_back(text);
    }
    return result;
  }

  Term require(const std::vector<std::string_view>& required) {
    ObjectShape shape;
    for (const std::string_view name : required) shape.properties.push_back({name, kTrue, true});
    return required.empty() ? kTrue : formula_.add(std::move(shape));
  }

  /// The schema for what `keyword` would cover, if `unevaluated` comes to the same.
  const Json* leftovers(const Keywords& keywords, std::string_view keyword,
                        std::string_view unevaluated) {
    if (keywords.has(keyword)) return keywords.find(keyword);
    const Json* schema = keywords.find(unevaluated);
    return schema == nullptr || is_open_schema(*schema) || !has_applicators(keywords) ? schema
                                                                                      : nullptr;
  }

  void add_properties(const Keywords& keywords, Terms& parts) {
    ObjectShape shape{.min = keywords.count("minProperties", 0),
                      .max = keywords.count("maxProperties", kUnbounded)};
    // In draft 3, which hand-written schemas still follow, `required` is a flag on the property.
    const Json* listed = keywords.find("required");
    std::vector<std::string_view> required;
    if (listed != nullptr && !listed->is_boolean()) required = names(*listed, "required");
    bool is_loosened = std::erase_if(required, [&](std::string_view name) {
                         return keywords.is_unchecked("required", name);
                       }) > 0;
    if (const Json* properties = keywords.find("properties")) {
      std::unordered_set<std::string_view> undeclared(required.begin(), required.end());
      for (const auto& [name, schema] : members_of(*properties, "properties")) {
        const auto flag = schema.find("required");
        const bool flagged = flag != schema.end() && *flag == true;
        const bool excused = flagged && keywords.is_unchecked("required", name);
        const bool needed = undeclared.erase(name) > 0 || (flagged && !excused);
        const Term value = keywords.is_unchecked("properties", name) ? unchecked(kEveryType)
                                                                     : read(schema, "properties");
        shape.properties.push_back({name, value, needed, true});
        is_loosened = is_loosened || excused;
      }
      std::erase_if(required, [&](std::string_view name) { return !undeclared.contains(name); });
    }
    ObjectShape patterned;
    Terms unmatched;
    Terms of_others;  // A key that matches no checked pattern has a value of one of these.
    if (const Json* patterns = keywords.find("patternProperties")) {
      for (const auto& [source, schema] : members_of(*patterns, "patternProperties")) {
        const Term value = read(schema, "patternProperties");
        if (keywords.is_unchecked("patternProperties", source)) {
          of_others.push_back(value);
          is_loosened = true;
        } else {
          patterned.rules.push_back({key_pattern(source), value});
          unmatched.push_back(negated(patterned.rules.back().keys));
        }
      }
    }
    if (is_loosened) parts.push_back(unchecked(kObjectType));
    const Json* others = leftovers(keywords, "additionalProperties", "unevaluatedProperties");
    if (others != nullptr || !of_others.empty()) {
      of_others.push_back(others != nullptr ? read(*others, "additionalProperties") : kTrue);
      shape.rules.push_back({formula_.all(unmatched), formula_.any(std::move(of_others))});
    }
    if (shape != ObjectShape{}) parts.push_back(formula_.add(std::move(shape)));
    if (!patterned.rules.empty()) parts.push_back(formula_.add(std::move(patterned)));
    parts.push_back(require(required));
  }

  Term array_shape(const Keywords& keywords) {
    ArrayShape shape{.min = keywords.count("minItems", 0),
                     .max = keywords.count("maxItems", kUnbounded),
                     .unique = keywords.flag("uniqueItems"),
                     .unique_origin = Origin{&keywords.schema()}};
    const Json* items = keywords.find("items");
    const bool old_tuple = items != nullptr && items->is_array();
    const Json* prefix = keywords.find("prefixItems");
    if (old_tuple && prefix != nullptr) reject_keyword("items", *items, "one schema");
    if (old_tuple) shape.prefix = read_list(*items, "items");
    if (prefix != nullptr) shape.prefix = read_list(*prefix, "prefixItems");
    const std::string_view rest = old_tuple ? "additionalItems" : "items";
    if (const Json* others = leftovers(keywords, rest, "unevaluatedItems")) {
      shape.rest = read(*others, rest);
    }
    if (const Json* contains = keywords.find("contains")) {
      // An unchecked minContains may be zero.
      const std::uint32_t min = keywords.count("minContains", keywords.has("minContains") ? 0 : 1);
      const std::uint32_t max = keywords.count("maxContains", kUnbounded);
      if (min > 0 || max != kUnbounded) {
        shape.witnesses.push_back({0, read(*contains, "contains"), min, max});
      }
    }
    return shape == ArrayShape{} ? kTrue : formula_.add(std::move(shape));
  }

  const Json& root_;
  int draft_;
  const UncheckedLists& unchecked_;
  Formula& formula_;
  std::optional<References> references_;
  SchemaReading reading_;
  std::unordered_map<const Json*, Term> targets_;  // The reference to each.
  std::unordered_map<const Json*, Term> terms_;    // Of the schemas that have been read.
  std::vector<std::pair<Term, const Json*>> pending_;
  std::unordered_map<std::string_view, Term> patterns_;
  Term integer_ = kTrue;
};

}  // namespace

SchemaReading read_formula(const Json& schema, const UncheckedLists& unchecked, Formula& formula) {
  return FormulaReader(schema, unchecked, formula).read_all();
}

}  // namespace lockstep::grammar
