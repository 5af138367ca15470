// The keys that an object is written with. The header explains the policy.

#include "grammar/schema/invited_keys.h"

#include <algorithm>
#include <utility>

namespace lockstep::grammar {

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

void InvitedKeys::drop_intruders(std::vector<ObjectShape>& shapes) {
  if (shapes.size() <= 1) return;
  const auto serves = [&](const ObjectShape& shape) {
    return !intrudes(shape) && is_plausible(shape);
  };
  if (std::ranges::none_of(shapes, serves)) return;
  std::erase_if(shapes, [&](const ObjectShape& shape) { return intrudes(shape); });
}

bool InvitedKeys::intrudes(const ObjectShape& shape) {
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
