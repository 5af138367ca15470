#pragma once

#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "grammar/schema/formula.h"

namespace lockstep::grammar {

/// Works out which values of some types a term allows. Negation is pushed down to the leaves, so a
/// domain need not have complements, and may leave out odd spellings without becoming unsound.
///
/// A Domain has a `Value`, with `everything()`, `leaf(clause, negate)`, `meet(a, b)`,
/// `join(values)`, and `without(a, b, not_b)`, in which `not_b()` is called only if a and b
/// overlap.
template <class Domain>
class Evaluator {
 public:
  using Value = typename Domain::Value;

  Evaluator(Formula& formula, Domain domain) : formula_(formula), domain_(std::move(domain)) {}

  /// The result never moves.
  const Value& operator()(Term term) {
    std::optional<Value>& value = values_[term];
    if (value) return *value;
    if (++depth_ > 2 * kMaxNesting) {
      fail(ErrorKind::limit_exceeded,
           "'$ref' and the keywords that combine schemas nest more than {} deep on one value",
           kMaxNesting);
    }
    value = evaluate(term);
    --depth_;
    return *value;
  }

  Domain& domain() { return domain_; }

 private:
  Value evaluate(Term term) {
    formula_.budget().charge(sizeof(Value) + IdTable::kBytesPerId);
    const Clause& clause = formula_.clause(term);
    const bool negate = is_negated(term);
    if (const auto* reference = std::get_if<Reference>(&clause)) return follow(*reference, negate);
    if (const auto* one = std::get_if<OneOf>(&clause)) {
      return negate ? none_or_several(one->options) : exactly_one(one->options);
    }
    const auto* all = std::get_if<AllOf>(&clause);
    if (all == nullptr) return domain_.leaf(clause, negate);
    if (negate) {
      std::vector<Value> options;
      for (const Term part : all->parts) options.push_back((*this)(negated(part)));
      return domain_.join(options);
    }
    Value result = domain_.everything();
    for (const Term part : all->parts) result = domain_.meet(result, (*this)(part));
    return result;
  }

  Value follow(const Reference& reference, bool negate) {
    if (std::ranges::find(following_, &reference) != following_.end()) {
      fail(ErrorKind::invalid_argument,
           "the '$ref' \"{:.200}\" leads back to itself without entering an object or array",
           reference.uri);
    }
    following_.push_back(&reference);
    const Value& result = (*this)(negate ? negated(reference.target) : reference.target);
    following_.pop_back();
    return result;
  }

  Value exactly_one(const std::vector<Term>& options) {
    std::vector<Value> results;
    for (std::size_t chosen = 0; chosen < options.size(); ++chosen) {
      formula_.budget().spend(options.size());
      Value result = (*this)(options[chosen]);
      for (std::size_t other = 0; other < options.size(); ++other) {
        if (other == chosen) continue;
        const auto outside = [&]() -> const Value& { return (*this)(negated(options[other])); };
        result = domain_.without(std::move(result), (*this)(options[other]), outside);
      }
      results.push_back(std::move(result));
    }
    return domain_.join(results);
  }

  Value none_or_several(const std::vector<Term>& options) {
    std::vector<Value> results{(*this)(negated(formula_.any(options)))};
    for (std::size_t first = 0; first < options.size(); ++first) {
      formula_.budget().charge(first * sizeof(Value));
      for (std::size_t second = 0; second < first; ++second) {
        results.push_back(domain_.meet((*this)(options[second]), (*this)(options[first])));
      }
    }
    return domain_.join(results);
  }

  Formula& formula_;
  Domain domain_;
  std::unordered_map<Term, std::optional<Value>> values_;
  std::vector<const Reference*> following_;
  int depth_ = 0;
};

}  // namespace lockstep::grammar
