#pragma once

// A value of a oneOf must match one option and fail all others. Comparing every pair of options
// takes quadratic time, but in a long list most pairs plainly exclude each other: one requires a
// tag that the other gives another value, or a key that the other forbids. This index finds an
// option's rivals, which are the options that are not excluded in such a way.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "grammar/limits.h"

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

}  // namespace lockstep::grammar
