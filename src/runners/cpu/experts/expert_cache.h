// Holds some of a model's experts in a fixed amount of memory, and reads the others from the file.
//
// The thread that runs a pass says which experts of a group it needs, and multiplies by them as
// they become ready. Threads of the cache's own read, check and repack the missing ones, a piece
// of a matrix at a time. When no needed piece is left to start, they go on to the experts that the
// next group is expected to need, so a wrong guess takes little but the disk's idle time.
//
// A pass goes through the groups in a cycle, so the expert that was used longest ago is the one to
// be needed soonest. The cache instead evicts the expert that the smallest share of recent rows has
// chosen. Time is counted for each group by the rows that it has seen. A step that needs most of
// the experts, as a prompt's does, takes its room from the groups that it has passed.
//
// Nothing here decides a bit of a result: an expert has the same bytes whenever it is read.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "model/runner.h"
#include "runners/cpu/experts/reading_room.h"
#include "runners/cpu/experts/stored_experts.h"

namespace lockstep::cpu {

/// One thread at a time may call it.
class ExpertCache {
 public:
  /// It has room for one expert at least. The weights and the list must outlive it. See
  /// NativeOptions for `on_released`.
  ExpertCache(const StoredExperts& experts, const kernels::Kernels& kernels, std::size_t bytes,
              bool reads_uncached, std::function<void(std::size_t)> on_released = {});
  ~ExpertCache();
  ExpertCache(const ExpertCache&) = delete;
  ExpertCache& operator=(const ExpertCache&) = delete;

  /// An estimate of the memory that it takes besides the experts.
  static std::size_t working_bytes(const StoredExperts& experts);

  struct Arrival {
    std::size_t expert;     // counted within its group
    const std::byte* data;  // of its matrices, one after another
  };

  /// One block's use of a group.
  class Visit {
   public:
    /// `choices` has, for each expert of the group, how many of the `rows` rows go to it.
    Visit(ExpertCache& cache, std::size_t group, std::span<const std::size_t> choices,
          std::size_t rows);
    ~Visit();
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

    /// Gives up the last call's experts, and waits for more. It returns each chosen expert once,
    /// and then nothing. It throws if one cannot be read.
    std::span<const Arrival> next() const;

   private:
    ExpertCache& cache_;
  };

  /// Names the experts that the visit after the next is likely to need, the likeliest first.
  void expect(std::size_t group, std::span<const std::size_t> experts);
  /// Whether expect() could have nothing to read.
  bool holds_all_of(std::size_t group) const;

  model::ExpertReads reads() const;
  /// The slots' memory, without those that release_memory() gave back and no expert has had since.
  std::size_t held_bytes() const;
  /// Drops all the experts, and gives their memory back until it fills again. Call it between
  /// passes.
  void release_memory();

 private:
  struct Shelf;

  /// What the cache knows of one expert.
  struct Entry {
    const StoredExpert* expert = nullptr;
    Shelf* shelf = nullptr;
    std::size_t group = 0;
    std::byte* data = nullptr;  // its slot, if it has one
    int pieces = 0;
    int started = 0;  // of its pieces
    int running = 0;
    // The share of rows that chose it, over the last few and over many.
    float recent_share = 0;
    float lasting_share = 0;
    bool is_needed = false;  // by the visit, which has not given it up
    bool is_guessed = false;
    bool was_absent = false;  // when it was guessed
    bool has_failed = false;  // a piece has, and others are still running

    bool is_ready() const { return started == pieces && running == 0; }
    bool has_piece_to_start() const { return started < pieces && !has_failed; }
  };

  /// Slots of one size.
  struct Shelf {
    std::size_t slot_bytes = 0;
    std::size_t slots = 0;
    std::byte* data = nullptr;
    std::vector<Entry*> holders;  // of the slots that have been used
  };

  struct Task {
    Entry* entry;
    int piece;
    std::uint64_t visit;  // that needs it; 0 if it is a guess
  };

  void make_shelves(const StoredExperts& experts, std::size_t bytes);
  void stop();

  // These need the lock.
  void begin_visit(std::size_t group, std::span<const std::size_t> choices, std::size_t rows);
  void replace_guesses(std::size_t group);
  void give_up_arrivals();
  std::optional<Task> take_task();
  bool find_slot(Entry& entry);
  void set_released(std::size_t bytes);
  void finish(const Task& task, const std::exception_ptr& failure);

  void read_pieces(ReadingRoom& room);

  const kernels::Kernels& kernels_;
  const std::vector<StoredExperts::Group>& groups_;
  const std::function<void(std::size_t)> on_released_;
  Memory slots_;
  Memory rooms_;
  std::vector<std::thread> readers_;
  std::vector<Entry*> expected_;  // only the caller's thread touches these two
  std::vector<Arrival> arrivals_;

  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_news_;
  std::vector<Shelf> shelves_;
  std::vector<Entry> entries_;
  std::vector<Entry*> awaited_;  // needed, and not yet handed out
  std::vector<Entry*> guesses_;
  std::uint64_t visit_ = 0;
  std::size_t group_ = 0;           // of the last visit
  bool is_sweep_ = false;           // it needed most of its group
  bool lacks_slot_ = false;         // a reader has gone to sleep for want of one
  int running_ = 0;                 // pieces
  std::size_t released_bytes_ = 0;  // of the slots
  double guess_accuracy_ = 1;
  std::exception_ptr failure_;  // of a needed piece
  model::ExpertReads reads_;
  bool stopping_ = false;
};

}  // namespace lockstep::cpu
