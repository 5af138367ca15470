#include "grammar/schema/evaluator.h"

#include <algorithm>
#include <iterator>

#include "grammar/tables.h"

namespace lockstep::grammar {

RivalIndex::RivalIndex(std::span<const std::vector<Profile>> options, Budget& budget)
    : budget_(budget) {
  for (std::uint32_t option = 0; option < options.size(); ++option) {
    for (const Profile& profile : options[option]) {
      const auto number = static_cast<std::uint32_t>(owners_.size());
      owners_.push_back(option);
      if (!profile.closed) open_.push_back(number);
      for (const Slot& slot : profile.slots) {
        Column& column = columns_[slot.key];
        column.all.push_back(number);
        column.open_count += profile.closed ? 0 : 1;
        if (slot.labels == nullptr) {
          column.unlabelled.push_back(number);
          continue;
        }
        budget_.spend(slot.labels->size());
        for (const std::string& label : *slot.labels) column.by_label[label].push_back(number);
      }
    }
  }
}

// The profiles that allow a value with this slot filled. Some may be counted twice.
std::size_t RivalIndex::count_rivals(const Slot& slot) const {
  const Column& column = columns_.at(slot.key);
  std::size_t count = open_.size() - column.open_count;
  if (slot.labels == nullptr) return count + column.all.size();
  for (const std::string& label : *slot.labels) count += column.by_label.at(label).size();
  return count + column.unlabelled.size();
}

RivalIndex::Pick RivalIndex::best_slot(const Profile& profile, bool required) const {
  Pick best;
  for (std::size_t index = 0; index < profile.slots.size(); ++index) {
    const Slot& slot = profile.slots[index];
    // A slot that can hold nothing must stay optional.
    const bool forbidden = !slot.required && slot.labels != nullptr && slot.labels->empty();
    if (slot.required != required || forbidden) continue;
    const std::size_t count = count_rivals(slot);
    if (count < best.rival_count) best = {index, count};
  }
  return best;
}

void RivalIndex::add_rivals(const Slot& slot, Options& found) {
  Column& column = columns_.at(slot.key);
  if (!column.open_elsewhere) {
    std::ranges::set_difference(open_, column.all,
                                std::back_inserter(column.open_elsewhere.emplace()));
  }
  const auto add = [&](const std::vector<std::uint32_t>& profiles) {
    budget_.spend(profiles.size());
    for (const std::uint32_t profile : profiles) found.push_back(owners_[profile]);
  };
  add(*column.open_elsewhere);
  if (slot.labels == nullptr) return add(column.all);
  add(column.unlabelled);
  for (const std::string& label : *slot.labels) add(column.by_label.at(label));
}

std::optional<RivalIndex::Options> RivalIndex::rivals(std::span<const Profile> profiles) {
  Options found;
  for (const Profile& profile : profiles) {
    const Pick best = best_slot(profile, true);
    if (best.rival_count > owners_.size() / 4) return std::nullopt;
    add_rivals(profile.slots[best.slot], found);
  }
  sort_unique(found);
  return found;
}

std::optional<std::size_t> RivalIndex::optional_tag(const Profile& profile) const {
  constexpr std::size_t kFewRivals = 16;
  if (best_slot(profile, true).rival_count <= kFewRivals) return std::nullopt;
  const Pick best = best_slot(profile, false);
  return best.rival_count <= kFewRivals ? std::optional(best.slot) : std::nullopt;
}

}  // namespace lockstep::grammar
