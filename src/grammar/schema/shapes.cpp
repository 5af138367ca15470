#include "grammar/schema/shapes.h"

#include <fmt/ranges.h>

namespace lockstep::grammar {
namespace {

template <class T>
std::vector<T> united(std::vector<T> left, const std::vector<T>& right) {
  for (const T& item : right) {
    if (std::ranges::find(left, item) == left.end()) left.push_back(item);
  }
  return left;
}

template <class Shape>
void add_count_violations(const Shape& shape, std::vector<Shape>& ways) {
  if (shape.min > 0) ways.push_back({.max = shape.min - 1});
  if (shape.max != kUnbounded) ways.push_back({.min = shape.max + 1});
}

}  // namespace

void ShapeAlgebra::check_count(std::size_t shapes, std::size_t allowance) {
  if (shapes <= kMaxShapes + allowance) return;
  const auto& keywords = formula_.branching_keywords();
  refuse_keyword(fmt::format("{}", fmt::join(keywords, "' with '")),
                 fmt::format("one value has more than {} cases", kMaxShapes));
}

bool ShapeAlgebra::has_key(Term keys, std::string_view name) {
  return keys == kTrue || scalars_.domain().has_string(scalars_(keys), name);
}

Term ShapeAlgebra::other_keys(const ObjectShape& shape) {
  StringIn names;
  for (const Property& property : shape.properties) names.texts.push_back(property.name);
  return names.texts.empty() ? kTrue : negated(formula_.add(std::move(names)));
}

Term ShapeAlgebra::value_of_other(const ObjectShape& shape, std::string_view name) {
  Term value = kTrue;
  for (const KeyRule& rule : shape.rules) {
    // Where it is left unchecked whether the key matches, the rule cannot be imposed.
    const bool applies = has_key(rule.keys, name) &&
                         !(formula_.has_unchecked() && has_key(negated(rule.keys), name));
    if (applies) value = formula_.all(value, rule.value);
  }
  return value;
}

std::optional<ObjectShape> ShapeAlgebra::merge(const ObjectShape& left, const ObjectShape& right) {
  const std::size_t size = left.properties.size() + right.properties.size();
  formula_.budget().spend(4 * size + (left.rules.size() + 1) * (right.rules.size() + 1));
  std::unordered_map<std::string_view, const Property*> unmatched;
  for (const Property& property : right.properties) unmatched.emplace(property.name, &property);
  std::vector<Property> declared;
  std::vector<Property> mentioned;
  const auto add = [&](Property property, const Property* twin, const ObjectShape& other) {
    property.value = formula_.all(
        property.value, twin != nullptr ? twin->value : value_of_other(other, property.name));
    property.required = property.required || (twin != nullptr && twin->required);
    property.stray = property.stray && (twin == nullptr || twin->stray);
    (property.declared ? declared : mentioned).push_back(property);
    return !property.required || !impossible(property.value);
  };
  // A property takes its place from the side that declares it.
  std::unordered_map<std::string_view, const Property*> deferred;
  for (const Property& property : left.properties) {
    const auto found = unmatched.find(property.name);
    const Property* twin = found == unmatched.end() ? nullptr : found->second;
    if (twin != nullptr && twin->declared && !property.declared) {
      deferred.emplace(property.name, &property);
      continue;
    }
    if (twin != nullptr) unmatched.erase(found);
    if (!add(property, twin, right)) return std::nullopt;
  }
  for (const Property& property : right.properties) {
    if (!unmatched.contains(property.name)) continue;
    const auto twin = deferred.find(property.name);
    if (!add(property, twin == deferred.end() ? nullptr : twin->second, left)) return std::nullopt;
  }
  declared.insert(declared.end(), mentioned.begin(), mentioned.end());
  ObjectShape merged{std::move(declared), united(left.rules, right.rules),
                     united(left.witnesses, right.witnesses), std::max(left.min, right.min),
                     std::min(left.max, right.max)};
  if (merged.min > merged.max) return std::nullopt;
  return merged;
}

std::optional<ArrayShape> ShapeAlgebra::merge(const ArrayShape& left, const ArrayShape& right) {
  ArrayShape merged{.rest = formula_.all(left.rest, right.rest),
                    .witnesses = united(left.witnesses, right.witnesses),
                    .min = std::max(left.min, right.min),
                    .max = std::min(left.max, right.max),
                    .unique = left.unique || right.unique,
                    .unique_origin = left.unique ? left.unique_origin : right.unique_origin};
  const std::size_t size = std::max(left.prefix.size(), right.prefix.size());
  formula_.budget().spend(4 * (size + 1) + left.witnesses.size() * right.witnesses.size());
  for (std::size_t index = 0; index < size; ++index) {
    merged.prefix.push_back(formula_.all(left.item(index), right.item(index)));
  }
  for (std::size_t index = 0; index < std::min<std::size_t>(merged.min, size + 1); ++index) {
    if (impossible(merged.item(index))) return std::nullopt;
  }
  for (const auto& [from, value, min, max] : merged.witnesses) {
    if (min > 0 && from >= size && impossible(formula_.all(merged.rest, value)))
      return std::nullopt;
  }
  if (merged.min > merged.max) return std::nullopt;
  return merged;
}

std::vector<ObjectShape> ShapeAlgebra::violations(const ObjectShape& shape) {
  std::vector<ObjectShape> ways;
  for (const Property& property : shape.properties) {
    if (property.required) ways.push_back({.properties = {{property.name, kFalse}}});
    if (property.value == kTrue) continue;
    ways.push_back({.properties = {{property.name, negated(property.value), true}}});
  }
  const Term others = shape.rules.empty() ? kTrue : other_keys(shape);
  for (const auto& [keys, value] : shape.rules) {
    if (value != kTrue)
      ways.push_back({.witnesses = {{formula_.all(keys, others), negated(value)}}});
  }
  add_count_violations(shape, ways);
  return ways;
}

std::vector<ArrayShape> ShapeAlgebra::violations(const ArrayShape& shape) {
  if (shape.unique) refuse_keyword("uniqueItems", "'not' or 'oneOf' asks for a repeated item");
  std::vector<ArrayShape> ways;
  const auto size = static_cast<std::uint32_t>(shape.prefix.size());
  for (std::uint32_t index = 0; index < size; ++index) {
    if (shape.prefix[index] == kTrue) continue;
    formula_.budget().charge(index * sizeof(Term));
    ways.push_back({.prefix = std::vector<Term>(index, kTrue), .min = index + 1});
    ways.back().prefix.push_back(negated(shape.prefix[index]));
  }
  if (shape.rest != kTrue) ways.push_back({.witnesses = {{size, negated(shape.rest)}}});
  for (const auto& [from, value, min, max] : shape.witnesses) {
    if (min == 1) ways.push_back({.rest = negated(value)});
    if (min > 1) ways.push_back({.witnesses = {ItemWitness{from, value, 0, min - 1}}});
    if (max != kUnbounded) ways.push_back({.witnesses = {ItemWitness{from, value, max + 1}}});
  }
  add_count_violations(shape, ways);
  return ways;
}

std::vector<ObjectShape> ShapeAlgebra::place_witnesses(const ObjectShape& shape) {
  std::vector<ObjectShape> placed{shape};
  placed.front().witnesses.clear();
  for (const KeyRule& witness : shape.witnesses) {
    std::vector<ObjectShape> next;
    for (ObjectShape& partial : placed) {
      formula_.budget().spend(partial.properties.size());
      const auto satisfies = [&](const Property& property) {
        return property.required && formula_.all(property.value, witness.value) == property.value &&
               has_key(witness.keys, property.name);
      };
      if (std::ranges::any_of(partial.properties, satisfies)) {
        next.push_back(std::move(partial));
        continue;
      }
      for (std::size_t index = 0; index < partial.properties.size(); ++index) {
        const Property& property = partial.properties[index];
        const Term value = formula_.all(property.value, witness.value);
        if (!has_key(witness.keys, property.name) || impossible(value)) continue;
        next.push_back(partial);
        next.back().properties[index] = {property.name, value, true, property.declared,
                                         property.stray};
      }
      partial.witnesses.push_back(witness);
      if (!other_members(partial, witness).empty()) next.push_back(std::move(partial));
      check_count(next.size());
    }
    placed = std::move(next);
  }
  return placed;
}

std::vector<KeyRule> ShapeAlgebra::other_members(const ObjectShape& shape, KeyRule within) {
  std::vector<KeyRule> classes{within};
  for (const KeyRule& rule : shape.rules) {
    if (rule.value == kTrue) continue;
    std::vector<KeyRule> split;
    for (const auto& [keys, value] : classes) {
      for (const KeyRule part :
           {KeyRule{formula_.all(keys, rule.keys), formula_.all(value, rule.value)},
            KeyRule{formula_.all(keys, negated(rule.keys)), value}}) {
        if (impossible(part.value)) continue;
        if (!impossible(formula_.all(part.keys, formula_.types(kStringType))))
          split.push_back(part);
      }
    }
    if (split.size() > kMaxShapes) refuse_keyword("patternProperties", "too many patterns overlap");
    classes = std::move(split);
  }
  const Term others = classes.empty() ? kTrue : other_keys(shape);
  for (KeyRule& keys_class : classes) keys_class.keys = formula_.all(keys_class.keys, others);
  return classes;
}

std::size_t ShapeAlgebra::undeclared_count(const ObjectShape& shape) {
  const auto foreign = [](const Property& property) {
    return property.required && !property.declared;
  };
  return shape.witnesses.size() + std::ranges::count_if(shape.properties, foreign);
}

void ShapeAlgebra::mark_strays(ObjectShape& shape) {
  for (Property& property : shape.properties) property.stray = !property.declared;
}

Profile ShapeAlgebra::profile(const ObjectShape& shape) {
  Profile result{.closed = std::ranges::count(shape.rules, KeyRule{kTrue, kFalse}) > 0};
  for (const Property& property : shape.properties) {
    result.slots.push_back({std::string(property.name), property.required, labels(property.value)});
  }
  return result;
}

Profile ShapeAlgebra::profile(const ArrayShape& shape) {
  Profile result;
  for (std::size_t index = 0; index < shape.prefix.size(); ++index) {
    result.slots.push_back({std::to_string(index), index < shape.min, labels(shape.prefix[index])});
  }
  return result;
}

void ShapeAlgebra::require(ObjectShape& shape, std::size_t slot) {
  shape.properties[slot].required = true;
}

void ShapeAlgebra::require(ArrayShape& shape, std::size_t slot) {
  shape.min = static_cast<std::uint32_t>(slot + 1);
}

std::uint64_t ShapeAlgebra::hash(const ObjectShape& shape) {
  std::uint64_t sum = pair_key(shape.min, shape.max);
  for (const Property& property : shape.properties) {
    sum = hash_text(property.name, sum + pair_key(property.value, property.required ? 1 : 0));
  }
  return hash_bytes(std::as_bytes(std::span(shape.witnesses)),
                    hash_bytes(std::as_bytes(std::span(shape.rules)), sum));
}

std::uint64_t ShapeAlgebra::hash(const ArrayShape& shape) {
  const std::uint64_t sum = scramble(pair_key(shape.min, shape.max)) + shape.rest;
  return hash_bytes(std::as_bytes(std::span(shape.witnesses)),
                    hash_bytes(std::as_bytes(std::span(shape.prefix)), sum));
}

Term InvitedKeys::of(const ObjectShape& shape) {
  if (std::ranges::none_of(shape.properties, &Property::declared)) return kTrue;
  std::vector<Term> invited;
  for (const KeyRule& rule : shape.rules) {
    if (rule.value != kFalse) invited.push_back(rule.keys);
  }
  return formula_.any(std::move(invited));
}

bool InvitedKeys::lacks_members(const ObjectShape& shape) {
  const auto possible = [&](const Property& property) {
    return !algebra_.impossible(property.value);
  };
  return shape.min > 0 && shape.witnesses.empty() &&
         std::cmp_greater(shape.min, std::ranges::count_if(shape.properties, possible));
}

void InvitedKeys::drop_uninvited(std::vector<ObjectShape>& shapes) {
  if (shapes.size() <= 1) return;
  const auto serves = [&](const ObjectShape& shape) {
    return !forces_uninvited_key(shape) && is_plausible(shape);
  };
  if (std::ranges::none_of(shapes, serves)) return;
  std::erase_if(shapes, [&](const ObjectShape& shape) { return forces_uninvited_key(shape); });
}

bool InvitedKeys::forces_uninvited_key(const ObjectShape& shape) {
  const Term invited = of(shape);
  const auto is_stray = [&](const Property& property) {
    return property.stray && property.required && !algebra_.has_key(invited, property.name);
  };
  const auto is_uninvited = [&](const KeyRule& witness) {
    const std::array conditions{witness.keys, invited, formula_.types(kStringType)};
    return algebra_.impossible(formula_.all(conditions));
  };
  return std::ranges::any_of(shape.properties, is_stray) ||
         std::ranges::any_of(shape.witnesses, is_uninvited);
}

bool InvitedKeys::is_plausible(const ObjectShape& shape) {
  std::uint32_t required = 0;
  for (const Property& property : shape.properties) {
    if (!property.required) continue;
    if (algebra_.impossible(property.value)) return false;
    ++required;
  }
  return std::max(required, shape.min) <= shape.max;
}

}  // namespace lockstep::grammar
