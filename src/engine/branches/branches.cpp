// Implements the public Branches class: a tree of sequences that the caller forks, feeds and
// samples from.

#include "lockstep/branches.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/typed_errors.h"
#include "engine/branches/branch_decoder.h"
#include "engine/cache/state.h"
#include "engine/loop/admission.h"
#include "kernels/elementary.h"
#include "sampling/ban_queue.h"
#include "sampling/public_sampler.h"
#include "sampling/stages/truncation.h"
#include "sampling/timeline.h"

namespace lockstep::engine {

/// The nodes of one set of branches, by handle. Removing a node drops its state, so the caller must
/// hold the generator's lock.
class BranchTree {
 public:
  Branch add(BranchNode node);
  bool contains(Branch branch) const;
  /// Valid until the next add().
  BranchNode& at(Branch branch);
  std::size_t size() const { return nodes_.size() - free_.size(); }

  void remove_subtree(Branch branch);
  void remove_all_but(Branch branch);

 private:
  void release(Branch branch);

  std::vector<BranchNode> nodes_;
  std::vector<std::uint32_t> free_;
};

Branch BranchTree::add(BranchNode node) {
  // Counted over all sets, so that one set's handle is stale in another.
  static std::atomic<std::uint64_t> generations = 0;
  if (free_.empty()) {
    free_.reserve(std::bit_ceil(nodes_.size() + 1));  // so that removing a node cannot fail
    nodes_.emplace_back();
    free_.push_back(static_cast<std::uint32_t>(nodes_.size() - 1));
  }
  node.self = {.index = free_.back(), .generation = ++generations};
  if (node.parent) at(*node.parent).children.push_back(node.self);
  free_.pop_back();
  BranchNode& slot = nodes_[node.self.index];
  slot = std::move(node);
  return slot.self;
}

bool BranchTree::contains(Branch branch) const {
  return branch.generation != 0 && branch.index < nodes_.size() &&
         nodes_[branch.index].self == branch;
}

BranchNode& BranchTree::at(Branch branch) {
  if (!contains(branch)) {
    fail(ErrorKind::not_found, "branch {} has been pruned, or is not of this set", branch.index);
  }
  return nodes_[branch.index];
}

void BranchTree::remove_subtree(Branch branch) {
  std::vector<Branch> doomed = {branch};
  for (std::size_t i = 0; i < doomed.size(); ++i) {
    const std::vector<Branch>& children = at(doomed[i]).children;
    doomed.insert(doomed.end(), children.begin(), children.end());
  }
  if (const std::optional<Branch> parent = at(branch).parent) {
    std::erase(at(*parent).children, branch);
  }
  for (const Branch each : doomed) release(each);
}

void BranchTree::remove_all_but(Branch branch) {
  BranchNode& survivor = at(branch);
  survivor.parent.reset();
  survivor.children.clear();
  survivor.fork_position = 0;
  for (const BranchNode& node : nodes_) {
    if (contains(node.self) && node.self != branch) release(node.self);
  }
}

void BranchTree::release(Branch branch) {
  nodes_[branch.index] = {};
  free_.push_back(branch.index);
}

}  // namespace lockstep::engine

namespace lockstep {

using engine::BranchNode;

class Branches::Set {
 public:
  Set(std::shared_ptr<engine::Generator> model, Params fallback)
      : generator(std::move(model)), defaults(std::move(fallback)), decoder(*generator) {}

  ~Set() {
    const auto guard = lock();
    tree = {};
  }

  engine::Generator::Lock lock() const { return engine::Generator::Lock(*generator); }

  /// Reserves memory for all that decoding will add. Pages that are never touched cost nothing.
  BranchNode new_node() const {
    BranchNode node;
    node.tokens.reserve(generator->caps().context_length);
    node.scores.reserve(generator->caps().context_length);
    node.logits.reserve(generator->caps().vocabulary_size);
    node.hidden.reserve(generator->caps().width);
    return node;
  }

  sampling::Timeline& sampler_of(Branch branch) {
    std::optional<sampling::Timeline>& sampler = tree.at(branch).sampler;
    if (!sampler) {
      fail(ErrorKind::invalid_argument, "branch {} has no sampler; call start_sampling first",
           branch.index);
    }
    return *sampler;
  }

  /// Makes the workspace's candidates those of a distribution.
  void derive(Branch branch, std::span<const float> logits, Distribution distribution) {
    if (distribution == Distribution::model) {
      workspace.candidates.reset(logits);
    } else if (distribution == Distribution::before_stages) {
      sampler_of(branch).current().gather(logits, workspace);
    } else {
      sampler_of(branch).current().sample(logits, workspace);
    }
  }

  const std::shared_ptr<engine::Generator> generator;
  const Params defaults;
  engine::BranchTree tree;
  engine::BranchDecoder decoder;
  sampling::Workspace workspace;
};

Branches::Branches(std::shared_ptr<engine::Generator> generator, Params defaults) try
    : set_(std::make_unique<Set>(std::move(generator), std::move(defaults))) {
} catch (...) {
  rethrow_as_error();
}

Branches::~Branches() = default;
Branches::Branches(Branches&&) noexcept = default;
Branches& Branches::operator=(Branches&&) noexcept = default;

Branch Branches::create(std::span<const LoraScale> lora) {
  return entry_point([&] {
    const auto lock = set_->lock();
    BranchNode node = set_->new_node();
    node.mix = std::make_shared<const engine::AdapterMix>(
        set_->generator->admission().adapters().mix(lora));
    node.state = engine::State(lock.runner());
    return set_->tree.add(std::move(node));
  });
}

Branch Branches::fork(Branch parent, const ForkOptions& options) {
  return entry_point([&] {
    const BranchNode& source = set_->tree.at(parent);
    if (options.choice && !source.sampler) {
      fail(ErrorKind::invalid_argument,
           "a fork's choice needs a sampler; call start_sampling first");
    }
    if (options.choice.value_or(0) < 0) {
      fail(ErrorKind::invalid_argument, "a fork's choice is {}; expected 0 or more",
           *options.choice);
    }
    const auto lock = set_->lock();
    BranchNode node = set_->new_node();
    node.parent = parent;
    node.fork_position = source.tokens.size();
    node.mix = source.mix;
    node.tokens = source.tokens;
    node.state = source.state.fork();
    if (options.logits == Logits::keep) {
      node.logits = source.logits;
      node.hidden = source.hidden;
    }
    node.scores = source.scores;
    node.keeps_scores = source.keeps_scores;
    node.sampler = source.sampler;
    if (node.sampler) {
      node.sampler->reserve(node.tokens.capacity());
      if (options.choice) node.sampler->set_choice(*options.choice);
    }
    return set_->tree.add(std::move(node));
  });
}

void Branches::prune(Branch branch) {
  if (contains(branch) && !set_->tree.at(branch).children.empty()) {
    fail(ErrorKind::invalid_argument, "branch {} has {} children; prune them first, or the subtree",
         branch.index, set_->tree.at(branch).children.size());
  }
  prune_subtree(branch);
}

void Branches::prune_subtree(Branch branch) {
  entry_point([&] {
    if (!contains(branch)) return;
    const auto lock = set_->lock();
    set_->tree.remove_subtree(branch);
  });
}

void Branches::retain(Branch branch) {
  const auto lock = set_->lock();
  set_->tree.remove_all_but(branch);
}

void Branches::decode(Branch branch, std::span<const Token> tokens) {
  if (tokens.empty()) fail(ErrorKind::invalid_argument, "there are no tokens to decode");
  const BranchRun run = {branch, tokens};
  scatter({&run, 1});
}

void Branches::decode(Branch branch, Token token, Logits logits) {
  entry_point([&] {
    set_->decoder.begin();
    set_->decoder.add(set_->tree.at(branch), {&token, 1});
    set_->decoder.finish(logits);
  });
}

void Branches::decode_each(std::span<const BranchToken> tokens) {
  entry_point([&] {
    set_->decoder.begin();
    for (const BranchToken& one : tokens) {
      set_->decoder.add(set_->tree.at(one.branch), {&one.token, 1});
    }
    set_->decoder.finish(Logits::keep);
  });
}

void Branches::scatter(std::span<const BranchRun> runs) {
  entry_point([&] {
    set_->decoder.begin();
    for (const BranchRun& run : runs) set_->decoder.add(set_->tree.at(run.branch), run.tokens);
    set_->decoder.finish(Logits::keep);
  });
}

std::vector<float> Branches::decode_states(Branch branch, std::span<const Token> tokens,
                                           std::span<const int> layers) {
  if (tokens.empty()) fail(ErrorKind::invalid_argument, "there are no tokens to decode");
  return entry_point(
      [&] { return set_->decoder.decode_states(set_->tree.at(branch), tokens, layers); });
}

void Branches::rewind(Branch branch, std::size_t length) {
  entry_point([&] {
    BranchNode& node = set_->tree.at(branch);
    if (length > node.tokens.size()) {
      fail(ErrorKind::invalid_argument, "cannot rewind to {} tokens: the branch has {}", length,
           node.tokens.size());
    }
    if (length == node.tokens.size() && !node.logits.empty()) return;
    const std::size_t removed = node.tokens.size() - length;
    set_->decoder.rewind(node, length);
    if (node.sampler && node.sampler->size() < removed) node.sampler.reset();
    // If rewinding the sampler fails, the branch loses it, so that it is never left at the wrong
    // token.
    std::optional<sampling::Timeline> sampler = std::exchange(node.sampler, std::nullopt);
    if (sampler) sampler->rewind_to(sampler->size() - removed);
    node.sampler = std::move(sampler);
  });
}

std::int64_t Branches::start_sampling(Branch branch, const Params& params) {
  return entry_point([&] {
    BranchNode& node = set_->tree.at(branch);
    const engine::Admission& admission = set_->generator->admission();
    if (!params.lora->empty() &&
        admission.adapters().mix(*params.lora).description != node.mix->description) {
      fail(ErrorKind::invalid_argument,
           "lora differs from the branch's adapters, which are chosen when its root is created");
    }
    Params pinned = params.over(set_->defaults);
    admission.pin(pinned);
    const sampling::Sampler sampler = admission.make_sampler(pinned, node.tokens);
    if (sampler.guided() || sampling::bans_text(pinned) || !pinned.stop->empty()) {
      fail(
          ErrorKind::unsupported,
          "a branch's sampler picks one token from one row, so it cannot honour cfg_scale, stop or "
          "banned strings");
    }
    sampling::Timeline timeline(sampler);
    timeline.reserve(node.tokens.capacity());
    node.sampler = std::move(timeline);
    node.keeps_scores = true;
    return pinned.seed;
  });
}

Token Branches::sample(Branch branch) {
  return entry_point(
      [&] { return set_->sampler_of(branch).sample(logits(branch), set_->workspace); });
}

std::size_t Branches::check_draft(Branch branch, std::span<const Token> draft) {
  return entry_point([&] {
    set_->sampler_of(branch);  // These two throw if the branch is not ready to sample.
    logits(branch);
    return set_->decoder.check_draft(set_->tree.at(branch), draft);
  });
}

std::vector<Candidate> Branches::candidates(Branch branch, Distribution distribution,
                                            std::size_t max_count) const {
  return entry_point([&] {
    set_->derive(branch, logits(branch), distribution);
    return sampling::list_candidates(set_->workspace, max_count);
  });
}

double Branches::entropy(Branch branch, Distribution distribution) const {
  return entry_point([&] {
    set_->derive(branch, logits(branch), distribution);
    return std::max(0.0, sampling::entropy_of(set_->workspace.candidates));
  });
}

double Branches::perplexity(Branch branch, std::optional<std::size_t> from) {
  return entry_point([&] {
    BranchNode& node = set_->tree.at(branch);
    const std::size_t size = node.tokens.size();
    const std::size_t prompt = node.sampler ? size - node.sampler->size() : 0;
    const std::size_t start = from.value_or(std::max<std::size_t>(prompt, 1));
    if (start == 0 || start >= size) {
      fail(ErrorKind::invalid_argument,
           "branch {} has no perplexity from token {} on: it has {} tokens, and nothing predicts "
           "token 0",
           branch.index, start, size);
    }
    node.keeps_scores = true;
    set_->decoder.score(node, start);
    double sum = 0;
    for (const float score : std::span(node.scores).subspan(start)) sum -= score;
    return exact::exp(sum / static_cast<double>(size - start));
  });
}

std::span<const float> Branches::hidden_state(Branch branch) const {
  logits(branch);  // It throws if the branch has neither.
  return engine::required_hidden_state(set_->tree.at(branch).hidden);
}

std::span<const float> Branches::logits(Branch branch) const {
  const BranchNode& node = set_->tree.at(branch);
  if (node.logits.empty()) {
    fail(ErrorKind::invalid_argument, "branch {} has no logits: it is empty, or they were skipped",
         branch.index);
  }
  return node.logits;
}

float Branches::logprob(Branch branch, Token token) const {
  return entry_point([&] {
    set_->generator->admission().check_tokens({&token, 1}, "the input");
    return engine::raw_probabilities(logits(branch), token, 0, set_->workspace).chosen.value;
  });
}

std::span<const Token> Branches::tokens(Branch branch) const {
  return set_->tree.at(branch).tokens;
}

bool Branches::is_end(Token token) const { return set_->generator->tokenizer().is_end(token); }

bool Branches::contains(Branch branch) const { return set_->tree.contains(branch); }

std::size_t Branches::size() const { return set_->tree.size(); }

std::optional<Branch> Branches::parent(Branch branch) const { return set_->tree.at(branch).parent; }

std::vector<Branch> Branches::children(Branch branch) const {
  return entry_point([&] { return set_->tree.at(branch).children; });
}

std::size_t Branches::fork_position(Branch branch) const {
  return set_->tree.at(branch).fork_position;
}

}  // namespace lockstep
