#include "grammar/schema/formula.h"

#include <algorithm>
#include <utility>

namespace lockstep::grammar {

Formula::Formula(Budget& budget) : budget_(budget), lists_(budget) { add(AllOf{}); }

Term Formula::add(Clause clause) {
  budget_.charge(sizeof(Clause));
  has_unchecked_ = has_unchecked_ || std::holds_alternative<Unchecked>(clause);
  clauses_.push_back(std::move(clause));
  return static_cast<Term>(2 * (clauses_.size() - 1));
}

Term Formula::types(TypeMask mask) {
  if (mask == kEveryType || mask == 0) return mask == 0 ? kFalse : kTrue;
  if (type_terms_[mask] == kTrue) type_terms_[mask] = add(Types{mask});
  return type_terms_[mask];
}

Term Formula::all(std::span<const Term> parts) {
  flattened_.clear();
  places_.resize(clauses_.size());
  bool contradicts = false;
  const auto include = [&](Term part) {
    budget_.spend(1);
    std::uint32_t& place = places_[part / 2];
    if (place >= flattened_.size() || flattened_[place] / 2 != part / 2) {
      place = static_cast<std::uint32_t>(flattened_.size());
      flattened_.push_back(part);
    } else if (flattened_[place] != part) {
      contradicts = true;
    }
  };
  for (const Term part : parts) {
    if (part == kFalse) return kFalse;
    const AllOf* inner = is_negated(part) ? nullptr : std::get_if<AllOf>(&clause(part));
    std::ranges::for_each(inner != nullptr ? inner->parts : std::span(&part, 1), include);
  }
  if (contradicts) return kFalse;
  if (flattened_.size() <= 1) return flattened_.empty() ? kTrue : flattened_.front();
  const std::uint32_t list = lists_.intern(flattened_);
  if (list == list_terms_.size()) list_terms_.push_back(add(AllOf{lists_[list]}));
  return list_terms_[list];
}

Term Formula::all(Term first, Term second) {
  if (first == kTrue || first == second) return second;
  return second == kTrue ? first : all(std::array{first, second});
}

Term Formula::any(std::vector<Term> options) {
  for (Term& option : options) option = negated(option);
  return negated(all(options));
}

void refuse_keyword(std::string_view keyword, std::string_view reason) {
  fail(ErrorKind::unsupported, "the schema's '{}' cannot be enforced: {}", keyword, reason);
}

}  // namespace lockstep::grammar
