#pragma once

#include <cstddef>
#include <memory>

#include "drafting/drafter.h"
#include "drafting/model_guesser.h"

namespace lockstep::drafting {

struct Options {
  /// For what requests leave for later ones. With less than 1 MiB they leave nothing.
  std::size_t shared_history_bytes = std::size_t{16} << 20;
  std::unique_ptr<model::Runner> draft_model;  // its vocabulary is the target's
  /// For DraftMode::self. With 0 it takes two, and DraftMode::automatic leaves it out: the first
  /// layers guess well only in a model that was trained for that.
  int self_layers = 0;
  Stopwatch now;  // empty is the steady clock
};

/// The drafter that has every source. For each choice and step it picks among those that
/// Params::draft allows, and sizes the draft, by measured costs and acceptance.
///
/// `target` must outlive it.
std::unique_ptr<Drafter> make_drafter(model::Runner& target, tokenizer::Tokenizer tokenizer,
                                      Options options = {});

}  // namespace lockstep::drafting
