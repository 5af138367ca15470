// Evaluates a schema's formula over one kind of value: scalars, objects or arrays.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "grammar/limits.h"
#include "grammar/schema/formula.h"

namespace lockstep::grammar {

/// All the scalars that a value can be. Equal scalars have equal texts.
using Labels = std::vector<std::string>;

/// A property of an object, or an item of a tuple.
struct Slot {
  std::string key;
  bool required = false;
  const Labels* labels = nullptr;  ///< Null if its values are too many to list.
};

/// What the index knows of one shape of an option.
struct Profile {
  std::vector<Slot> slots;
  bool closed = false;  ///< It allows no key but those of its slots.
};

/// A value of a oneOf must match one option and fail all others. Comparing every pair of options
/// takes quadratic time, but in a long list most pairs plainly exclude each other: one requires a
/// tag that the other gives another value, or a key that the other forbids. This inverted index
/// finds an option's rivals, which are the options that are not excluded in such a way.
class RivalIndex {
 public:
  using Options = std::vector<std::uint32_t>;

  /// `options` has the profiles of each option. Their labels must outlive the index.
  RivalIndex(std::span<const std::vector<Profile>> options, Budget& budget);

  /// The options that may share a value with one of `profiles`, ascending. Nothing if they are
  /// too many to be worth listing.
  std::optional<Options> rivals(std::span<const Profile> profiles);

  /// If the profile has many rivals, but would have few if one more slot were required: that slot.
  std::optional<std::size_t> optional_tag(const Profile& profile) const;

 private:
  /// The profiles that have a slot with one key, by their numbers in owners_.
  struct Column {
    std::vector<std::uint32_t> all, unlabelled;
    std::unordered_map<std::string_view, std::vector<std::uint32_t>> by_label;
    std::size_t open_count = 0;  // Of `all`, those that are not closed.
    std::optional<std::vector<std::uint32_t>> open_elsewhere;  // The open profiles not in `all`.
  };

  struct Pick {
    std::size_t slot = 0;
    std::size_t rival_count = SIZE_MAX;
  };

  std::size_t count_rivals(const Slot& slot) const;
  Pick best_slot(const Profile& profile, bool required) const;
  void add_rivals(const Slot& slot, Options& found);

  Budget& budget_;
  std::vector<std::uint32_t> owners_;  // [profiles] The option that each belongs to.
  std::vector<std::uint32_t> open_;    // The profiles that are not closed.
  std::unordered_map<std::string, Column> columns_;
};

/// Computes the values that a term allows. Negation is pushed down to the leaves, so a domain needs
/// no complement, and may leave out unusual spellings without letting an invalid value in.
///
/// A Domain has a `Value`, with `everything()`, `leaf(clause, negate)`, `meet(a, b)`,
/// `join(values)`, and `without(a, b, not_b)`, in which `not_b()` is called only if a and b
/// overlap. For a long oneOf it has `profiles(a)` and `is_exhausted(a)`, which says that nothing is
/// left for `without` to remove; and, if a slot can be optional, `require(a, profile, slot)`.
template <class Domain>
class Evaluator {
 public:
  using Value = typename Domain::Value;

  Evaluator(Formula& formula, Domain domain) : formula_(formula), domain_(std::move(domain)) {}

  /// The result never moves.
  const Value& operator()(Term term) {
    std::optional<Value>& value = values_[term];
    if (value) {
      if (!partial_.empty() && partial_.contains(term)) ++omissions_;
      return *value;
    }
    if (++depth_ > 2 * kMaxNesting) {
      fail(ErrorKind::limit_exceeded,
           "'$ref' and the keywords that combine schemas nest more than {} deep on one value",
           kMaxNesting);
    }
    const std::size_t omissions_before = omissions_;
    value = evaluate(term);
    if (omissions_ != omissions_before) partial_.insert(term);
    --depth_;
    return *value;
  }

  Domain& domain() { return domain_; }

 private:
  /// Up to so many options of a oneOf are compared in pairs, with no index.
  static constexpr std::size_t kFewOptions = 16;

  /// Past so many options, a tag that the schema leaves optional is always written. Finding the
  /// valid values without it would mean comparing every pair.
  static constexpr std::size_t kMaxOptionalTags = 256;

  Value evaluate(Term term) {
    formula_.budget().charge(sizeof(Value) + IdTable::kBytesPerId);
    const Clause& clause = formula_.clause(term);
    const bool negate = is_negated(term);
    if (const auto* reference = std::get_if<Reference>(&clause)) return follow(*reference, negate);
    if (const auto* one = std::get_if<OneOf>(&clause)) {
      return negate ? none_or_several(one->options) : exactly_one(one->options);
    }
    if (const auto* unchecked = std::get_if<Unchecked>(&clause)) {
      return negate ? domain_.leaf(Types{unchecked->mask}, false) : domain_.everything();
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
    std::optional<RivalIndex> index = index_of(options);
    std::vector<Value> results;
    for (std::size_t chosen = 0; chosen < options.size(); ++chosen) {
      Value result = (*this)(options[chosen]);
      if (index && options.size() > kMaxOptionalTags) require_tags(result, *index);
      const auto rivals = index ? index->rivals(domain_.profiles(result)) : std::nullopt;
      for (std::size_t at = 0; at < (rivals ? rivals->size() : options.size()); ++at) {
        formula_.budget().spend(1);
        const std::size_t other = rivals ? (*rivals)[at] : at;
        if (other == chosen) continue;
        result = without(std::move(result), options[other]);
        if (index && domain_.is_exhausted(result)) break;
      }
      results.push_back(std::move(result));
    }
    return domain_.join(results);
  }

  std::optional<RivalIndex> index_of(const std::vector<Term>& options) {
    if (options.size() <= kFewOptions) return std::nullopt;
    std::vector<std::vector<Profile>> profiles;
    for (const Term option : options) {
      profiles.push_back(domain_.profiles((*this)(option)));
      if (partial_.contains(option)) return std::nullopt;
    }
    return RivalIndex(profiles, formula_.budget());
  }

  void require_tags(Value& value, const RivalIndex& index) {
    if constexpr (requires { domain_.require(value, 0, 0); }) {
      const std::vector<Profile> profiles = domain_.profiles(value);
      for (std::size_t at = 0; at < profiles.size(); ++at) {
        const std::optional<std::size_t> slot = index.optional_tag(profiles[at]);
        if (!slot) continue;
        domain_.require(value, at, *slot);
        ++omissions_;
      }
    }
  }

  Value without(Value value, Term rival) {
    const auto outside = [&]() -> const Value& { return (*this)(negated(rival)); };
    const Value& inside = (*this)(rival);
    // A partial Value cannot show that the two do not overlap.
    if (partial_.contains(rival) && !domain_.is_exhausted(value))
      return domain_.meet(value, outside());
    return domain_.without(std::move(value), inside, outside);
  }

  Value none_or_several(const std::vector<Term>& options) {
    std::vector<Value> results{(*this)(negated(formula_.any(options)))};
    for (std::size_t first = 0; first < options.size(); ++first) {
      formula_.budget().charge(first * sizeof(Value));
      for (std::size_t second = 0; second < first; ++second) {
        const Value& later = (*this)(options[first]);
        results.push_back(domain_.meet((*this)(options[second]), later));
      }
    }
    return domain_.join(results);
  }

  Formula& formula_;
  Domain domain_;
  std::unordered_map<Term, std::optional<Value>> values_;
  std::vector<const Reference*> following_;
  int depth_ = 0;
  std::unordered_set<Term> partial_;  // The terms whose Value lacks the values without a tag.
  std::size_t omissions_ = 0;         // Grows whenever such a Value is made or used.
};

}  // namespace lockstep::grammar
