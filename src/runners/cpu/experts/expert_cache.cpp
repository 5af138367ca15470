#include "runners/cpu/experts/expert_cache.h"

#include <algorithm>
#include <limits>
#include <map>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/float_mode.h"
#include "model/fingerprint.h"

namespace lockstep::cpu {
namespace {

// A solid-state disk needs several requests at once to reach its rate.
constexpr int kExpertReaders = 8;
// A guess starts only while fewer pieces than this are running, so that a needed one soon can.
constexpr int kMostPiecesBesideGuess = 4;
// Guesses are read while at least this share of the recent ones were right.
constexpr double kLeastGuessAccuracy = 0.5;
constexpr double kGuessAccuracyRate = 1.0 / 64;

// The rows that the two shares of an expert remember.
constexpr float kRecentRows = 3;
constexpr float kLastingRows = 48;
constexpr float kRecentWeight = 0.3F;

// With fewer slots for one size of expert, all sizes share slots of the largest.
constexpr std::size_t kLeastShelfSlots = 8;

constexpr std::size_t kLeastPageBytes = 4096;

// A matrix in the blueprint and in the plan, with the closures that read it.
constexpr std::size_t kBytesToDescribeMatrix = 1024;

int pieces_of(const Matrix& matrix) {
  return matrix.rows == 0
             ? 0
             : static_cast<int>(kernels::divide_up(matrix.panels(), ReadingRoom::panels(matrix)));
}

std::size_t largest_piece(const StoredExperts& experts) {
  std::size_t bytes = 0;
  for (const StoredExpert& expert : experts.all()) {
    for (const Matrix* matrix : expert.matrices) {
      bytes = std::max(bytes, ReadingRoom::piece_bytes(*matrix));
    }
  }
  return bytes;
}

// The pieces of a matrix are of about one size. It returns the bytes that it read.
std::size_t read_expert_piece(const kernels::Kernels& kernels, const StoredExpert& expert,
                              int piece, ReadingRoom& room, std::byte* out) {
  for (const Matrix* matrix : expert.matrices) {
    const int pieces = pieces_of(*matrix);
    if (piece < pieces) {
      const std::size_t first = matrix->panels() * piece / pieces;
      const std::size_t count = matrix->panels() * (piece + 1) / pieces - first;
      room.read(kernels, *matrix, first, count, out + first * matrix->panel_bytes);
      return count * matrix->panel_bytes;
    }
    piece -= pieces;
    out += matrix->bytes();
  }
  return 0;
}

}  // namespace

std::size_t ExpertCache::working_bytes(const StoredExperts& experts) {
  if (experts.all().empty()) return 0;
  std::size_t bytes = kExpertReaders * ReadingRoom::bytes(largest_piece(experts));
  for (const StoredExpert& expert : experts.all()) {
    bytes += sizeof(Entry);
    for (const Matrix* matrix : expert.matrices) {
      bytes += kBytesToDescribeMatrix + model::Fingerprint::bytes_for_stacked_matrix(matrix->rows);
    }
  }
  return bytes;
}

ExpertCache::ExpertCache(const StoredExperts& experts, const kernels::Kernels& kernels,
                         std::size_t bytes, bool reads_uncached,
                         std::function<void(std::size_t)> on_released)
    : kernels_(kernels),
      groups_(experts.groups()),
      on_released_(std::move(on_released)),
      entries_(experts.all().size()) {
  make_shelves(experts, bytes);
  std::size_t widest = 0;
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    const auto [first, count] = groups_[group];
    widest = std::max(widest, count);
    for (std::size_t i = first; i < first + count; ++i) {
      Entry& entry = entries_[i];
      entry.expert = &experts.all()[i];
      entry.group = group;
      entry.shelf =
          &*std::ranges::lower_bound(shelves_, entry.expert->bytes(), {}, &Shelf::slot_bytes);
      for (const Matrix* matrix : entry.expert->matrices) entry.pieces += pieces_of(*matrix);
    }
  }
  // With these, nothing allocates under the lock.
  for (std::vector<Entry*>* list : {&expected_, &awaited_, &guesses_}) list->reserve(widest);
  arrivals_.reserve(widest);

  const std::size_t piece_bytes = largest_piece(experts);
  const std::size_t room_bytes = ReadingRoom::bytes(piece_bytes);
  rooms_ = Memory(kExpertReaders * room_bytes);
  try {
    for (int i = 0; i < kExpertReaders; ++i) {
      readers_.emplace_back([this, i, room_bytes, piece_bytes, reads_uncached] {
        ReadingRoom room(rooms_.data() + i * room_bytes, piece_bytes, reads_uncached);
        read_pieces(room);
      });
    }
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorKind::out_of_memory, "cannot start the threads that read experts: {}", error.what());
  } catch (...) {
    stop();
    throw;
  }
}

// Layers may differ in their types. Each size of expert gets the same share of its slots.
void ExpertCache::make_shelves(const StoredExperts& experts, std::size_t bytes) {
  const ExpertSizes& sizes = experts.sizes();
  std::map<std::size_t, std::size_t> counts;
  for (const StoredExpert& expert : experts.all()) ++counts[expert.bytes()];
  const double share = std::min(static_cast<double>(bytes) / static_cast<double>(sizes.all), 1.0);
  for (const auto& [size, count] : counts) {
    const auto slots = static_cast<std::size_t>(share * static_cast<double>(count));
    shelves_.push_back({.slot_bytes = size, .slots = slots});
  }
  const auto is_cramped = [](const Shelf& shelf) { return shelf.slots < kLeastShelfSlots; };
  if (shelves_.size() == 1 || std::ranges::any_of(shelves_, is_cramped)) {
    shelves_.resize(1);
    shelves_.front().slot_bytes = sizes.largest;
    shelves_.front().slots = std::clamp<std::size_t>(bytes / sizes.largest, 1, entries_.size());
  }
  std::size_t total = 0;
  for (const Shelf& shelf : shelves_) total += shelf.slots * shelf.slot_bytes;
  slots_ = Memory(total);
  // Until a page is touched the system calls it available, and a later model would plan for it too.
  for (std::size_t at = 0; at < total; at += kLeastPageBytes) slots_.data()[at] = std::byte{};
  std::byte* next = slots_.data();
  for (Shelf& shelf : shelves_) {
    shelf.data = std::exchange(next, next + shelf.slots * shelf.slot_bytes);
    shelf.holders.reserve(shelf.slots);
  }
}

ExpertCache::~ExpertCache() { stop(); }

void ExpertCache::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  has_work_.notify_all();
  for (std::thread& reader : readers_) reader.join();
}

ExpertCache::Visit::Visit(ExpertCache& cache, std::size_t group,
                          std::span<const std::size_t> choices, std::size_t rows)
    : cache_(cache) {
  std::unique_lock lock(cache_.mutex_);
  cache_.begin_visit(group, choices, rows);
  const bool has_work = std::ranges::any_of(cache_.awaited_, &Entry::has_piece_to_start) ||
                        std::ranges::any_of(cache_.guesses_, &Entry::has_piece_to_start);
  lock.unlock();
  if (has_work) cache_.has_work_.notify_one();
}

ExpertCache::Visit::~Visit() {
  const std::lock_guard lock(cache_.mutex_);
  cache_.give_up_arrivals();
  for (Entry* entry : cache_.awaited_) entry->is_needed = false;
  cache_.awaited_.clear();
}

std::span<const ExpertCache::Arrival> ExpertCache::Visit::next() const {
  std::unique_lock lock(cache_.mutex_);
  cache_.give_up_arrivals();
  std::vector<Entry*>& awaited = cache_.awaited_;
  if (awaited.empty()) return {};
  cache_.has_news_.wait(
      lock, [&] { return cache_.failure_ || std::ranges::any_of(awaited, &Entry::is_ready); });
  if (cache_.failure_) std::rethrow_exception(std::exchange(cache_.failure_, nullptr));
  const Entry* first = &cache_.entries_[cache_.groups_[cache_.group_].first];
  for (const Entry* entry : awaited) {
    if (!entry->is_ready()) continue;
    cache_.arrivals_.push_back({static_cast<std::size_t>(entry - first), entry->data});
  }
  std::erase_if(awaited, [](const Entry* entry) { return entry->is_ready(); });
  return cache_.arrivals_;
}

void ExpertCache::begin_visit(std::size_t group, std::span<const std::size_t> choices,
                              std::size_t rows) {
  ++visit_;
  group_ = group;
  failure_ = nullptr;
  const auto count = static_cast<float>(rows);
  for (std::size_t i = 0; i < choices.size(); ++i) {
    Entry& entry = entries_[groups_[group].first + i];
    const float share = static_cast<float>(choices[i]) / count;
    entry.recent_share += (share - entry.recent_share) * count / (count + kRecentRows);
    entry.lasting_share += (share - entry.lasting_share) * count / (count + kLastingRows);
    if (choices[i] == 0) continue;
    entry.is_needed = true;
    awaited_.push_back(&entry);
    ++(entry.is_ready() && !entry.was_absent ? reads_.hits : reads_.misses);
  }
  is_sweep_ = rows > 1 && 2 * awaited_.size() > choices.size();
  replace_guesses(group);
}

// Guesses are scored whether or not they were read, so that reading resumes when they get better.
void ExpertCache::replace_guesses(std::size_t group) {
  for (Entry* entry : guesses_) {
    if (entry->was_absent && entry->group == group) {
      guess_accuracy_ += ((entry->is_needed ? 1 : 0) - guess_accuracy_) * kGuessAccuracyRate;
    }
    entry->is_guessed = entry->was_absent = false;
  }
  guesses_.swap(expected_);
  expected_.clear();
  for (Entry* entry : guesses_) {
    entry->is_guessed = true;
    entry->was_absent = !entry->is_ready();
  }
}

void ExpertCache::give_up_arrivals() {
  if (arrivals_.empty()) return;
  for (const Arrival& arrival : arrivals_) {
    entries_[groups_[group_].first + arrival.expert].is_needed = false;
  }
  arrivals_.clear();
  if (std::exchange(lacks_slot_, false)) has_work_.notify_one();
}

void ExpertCache::expect(std::size_t group, std::span<const std::size_t> experts) {
  expected_.clear();
  for (const std::size_t i : experts) expected_.push_back(&entries_[groups_[group].first + i]);
}

bool ExpertCache::holds_all_of(std::size_t group) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(
      std::span(entries_).subspan(groups_[group].first, groups_[group].count), &Entry::is_ready);
}

std::optional<ExpertCache::Task> ExpertCache::take_task() {
  const auto start = [&](Entry* entry, std::uint64_t visit) {
    ++entry->running;
    ++running_;
    return Task{entry, entry->started++, visit};
  };
  const Shelf* full = nullptr;
  for (Entry* entry : awaited_) {
    if (!entry->has_piece_to_start() || (entry->data == nullptr && entry->shelf == full)) continue;
    if (find_slot(*entry)) return start(entry, visit_);
    full = entry->shelf;
  }
  if (full != nullptr || running_ >= kMostPiecesBesideGuess ||
      guess_accuracy_ < kLeastGuessAccuracy) {
    return std::nullopt;
  }
  const auto guess = std::ranges::find_if(guesses_, &Entry::has_piece_to_start);
  if (guess != guesses_.end() && find_slot(**guess)) return start(*guess, 0);
  return std::nullopt;
}

// A needed expert may take a guessed one's slot, so the visit always gets on.
bool ExpertCache::find_slot(Entry& entry) {
  if (entry.data != nullptr) return true;
  Shelf& shelf = *entry.shelf;
  if (shelf.holders.size() < shelf.slots) {
    entry.data = shelf.data + shelf.holders.size() * shelf.slot_bytes;
    shelf.holders.push_back(&entry);
    if (released_bytes_ > 0) set_released(released_bytes_ - shelf.slot_bytes);
    return true;
  }
  Entry** victim = nullptr;
  float least = std::numeric_limits<float>::infinity();
  for (Entry*& holder : shelf.holders) {
    if (holder->is_needed || holder->running > 0 || (holder->is_guessed && !entry.is_needed)) {
      continue;
    }
    // The shares give a worth from 0 to 1, and each later term outweighs those before it.
    float worth =
        kRecentWeight * holder->recent_share + (1 - kRecentWeight) * holder->lasting_share;
    if (is_sweep_ && holder->group > group_) worth += 2;
    if (holder->is_ready()) worth += 4;
    if (holder->is_guessed) worth += 8;
    if (worth >= least) continue;
    least = worth;
    victim = &holder;
  }
  if (victim == nullptr) {
    lacks_slot_ = true;
    return false;
  }
  (*victim)->started = 0;
  entry.data = std::exchange((*victim)->data, nullptr);
  *victim = &entry;
  return true;
}

void ExpertCache::set_released(std::size_t bytes) {
  released_bytes_ = bytes;
  if (on_released_) on_released_(bytes);
}

// Only a read that began for this visit can fail it. After any other, a needed expert starts anew.
void ExpertCache::finish(const Task& task, const std::exception_ptr& failure) {
  Entry& entry = *task.entry;
  --running_;
  --entry.running;
  if (failure) {
    entry.has_failed = true;
    if (task.visit == visit_ && entry.is_needed) failure_ = failure;
    entry.is_guessed = entry.was_absent = false;
    std::erase(guesses_, &entry);
  }
  if (entry.running == 0 && std::exchange(entry.has_failed, false)) entry.started = 0;
}

// A reader that finds work wakes the next, so that no more wake than there are pieces.
void ExpertCache::read_pieces(ReadingRoom& room) {
  const FloatMode float_mode;
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const std::optional<Task> task = failure_ ? std::nullopt : take_task();
    if (!task) {
      room.drop_source();
      has_work_.wait(lock);
      continue;
    }
    Entry& entry = *task->entry;
    std::byte* const slot = entry.data;
    lock.unlock();
    has_work_.notify_one();
    std::exception_ptr failure;
    std::size_t bytes = 0;
    try {
      bytes = read_expert_piece(kernels_, *entry.expert, task->piece, room, slot);
    } catch (...) {
      failure = std::current_exception();
      room.drop_source();  // It may hold the bytes of a changed file.
    }
    lock.lock();
    reads_.bytes += bytes;
    finish(*task, failure);
    if (failure || running_ == 0 || (entry.is_needed && entry.is_ready())) has_news_.notify_one();
  }
}

model::ExpertReads ExpertCache::reads() const {
  const std::lock_guard lock(mutex_);
  return reads_;
}

std::size_t ExpertCache::held_bytes() const {
  const std::lock_guard lock(mutex_);
  return slots_.size() - released_bytes_;
}

void ExpertCache::release_memory() {
  std::unique_lock lock(mutex_);
  expected_.clear();
  replace_guesses(groups_.size());
  has_news_.wait(lock, [&] { return running_ == 0; });
  for (Entry& entry : entries_) {
    entry.data = nullptr;
    entry.started = 0;
  }
  for (Shelf& shelf : shelves_) shelf.holders.clear();
  set_released(slots_.size());
  discard_pages({slots_.data(), slots_.size()});
  discard_pages({rooms_.data(), rooms_.size()});
}

}  // namespace lockstep::cpu
