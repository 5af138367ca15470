// The drafter that combines all sources. For each choice and step it drafts from those that
// Params::draft allows and that pay, and sizes the draft by measured costs and acceptance.
#pragma once

#include <cstddef>
#include <memory>

#include "drafting/drafter.h"
#include "drafting/model_source.h"
#include "os/thread_pool.h"

namespace lockstep::drafting {

struct Options {
  /// Memory for the history that requests share. With less than 1 MiB they share nothing.
  std::size_t shared_history_bytes = std::size_t{16} << 20;
  std::unique_ptr<model::Runner> draft_model;  // its vocabulary is the target's
  /// The layers that DraftMode::self runs. With 0 it runs two, and DraftMode::automatic does not
  /// use it: the first layers draft well only in a model that was trained for that.
  int self_layers = 0;
  Stopwatch now;                     // empty is the steady clock
  std::shared_ptr<ThreadPool> pool;  // drafts from history for several choices at once; may be null
};

/// `target` must outlive the drafter.
std::unique_ptr<Drafter> make_drafter(model::Runner& target, tokenizer::Tokenizer tokenizer,
                                      Options options = {});

}  // namespace lockstep::drafting
