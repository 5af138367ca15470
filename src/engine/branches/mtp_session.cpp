// Implements the public MtpSession class: one branch, and the MTP head as its drafter.

#include <array>

#include "lockstep/mtp_session.h"

#include "base/error.h"
#include "base/typed_errors.h"
#include "drafting/cheap_model.h"
#include "drafting/history/rankings.h"
#include "engine/branches/branch_decoder.h"
#include "engine/cache/state_store.h"
#include "engine/loop/admission.h"

namespace lockstep {
namespace {

void check_mtp_options(const MtpOptions& options, const model::Capabilities& caps) {
  if (!caps.draft_head) fail(ErrorKind::unsupported, "this model has no MTP head");
  if (options.n_max < 1 || options.n_max >= caps.max_step_outputs) {
    fail(ErrorKind::invalid_argument, "n_max is {}; expected 1 to {}", options.n_max,
         caps.max_step_outputs - 1);
  }
  if (options.n_min < 0 || options.n_min > options.n_max) {
    fail(ErrorKind::invalid_argument, "n_min is {}; expected 0 to {}", options.n_min,
         options.n_max);
  }
  if (!(options.p_min >= 0 && options.p_min <= 1)) {
    fail(ErrorKind::invalid_argument, "p_min is {}; expected 0 to 1", options.p_min);
  }
}

}  // namespace

class MtpSession::Sequence {
 public:
  enum class Phase { idle, drafted, processed };

  Sequence(std::shared_ptr<engine::Generator> model, const MtpOptions& chosen)
      : generator(std::move(model)), options(chosen), decoder(*generator) {
    check_mtp_options(options, generator->caps());
    branch.mix =
        std::make_shared<const engine::AdapterMix>(generator->admission().adapters().mix());
    const engine::Generator::Lock lock(*generator);
    head = drafting::make_self_draft_model(lock.runner(), {});
    branch.state = engine::State(lock.runner());
  }

  ~Sequence() {
    const engine::Generator::Lock lock(*generator);
    branch.state = {};
  }

  void check_begun() const {
    if (!branch.tokens.empty()) return;
    fail(ErrorKind::invalid_argument, "call begin() with a prompt first");
  }

  const std::shared_ptr<engine::Generator> generator;
  const MtpOptions options;
  engine::BranchDecoder decoder;
  engine::BranchNode branch;
  std::unique_ptr<drafting::CheapModel> head;
  std::vector<Token> round;  // the last token, then the draft
  Phase phase = Phase::idle;
  sampling::Candidates scratch;
};

MtpSession::MtpSession(std::shared_ptr<engine::Generator> generator, const MtpOptions& options) try
    : sequence_(std::make_unique<Sequence>(std::move(generator), options)) {
} catch (...) {
  rethrow_as_error();
}

MtpSession::~MtpSession() = default;
MtpSession::MtpSession(MtpSession&&) noexcept = default;
MtpSession& MtpSession::operator=(MtpSession&&) noexcept = default;

void MtpSession::begin(std::span<const Token> prompt) {
  entry_point([&] {
    if (prompt.empty()) fail(ErrorKind::invalid_argument, "the prompt is empty");
    auto fresh = std::make_unique<Sequence>(sequence_->generator, sequence_->options);
    fresh->decoder.begin();
    fresh->decoder.add(fresh->branch, prompt);
    fresh->decoder.finish(Logits::keep);
    sequence_ = std::move(fresh);
  });
}

void MtpSession::process(std::span<const Token> tokens) {
  entry_point([&] {
    Sequence& sequence = *sequence_;
    const bool pending = sequence.phase != Sequence::Phase::idle;
    if (sequence.phase == Sequence::Phase::processed) {
      fail(ErrorKind::invalid_argument, "the draft has been processed; accept() comes next");
    }
    if (pending && !std::ranges::equal(tokens, sequence.round)) {
      fail(ErrorKind::invalid_argument, "a draft is pending; process its last token and then it");
    }
    sequence.check_begun();
    sequence.decoder.decode_with_all_logits(sequence.branch, tokens,
                                            pending ? engine::count(tokens) - 1 : 0);
    if (pending) sequence.phase = Sequence::Phase::processed;
  });
}

std::span<const Token> MtpSession::draft(Token last) {
  return entry_point([&] {
    Sequence& sequence = *sequence_;
    if (sequence.phase != Sequence::Phase::idle) {
      fail(ErrorKind::invalid_argument, "a draft is pending; process() and accept() it first");
    }
    sequence.check_begun();
    const int longest =
        std::min(sequence.options.n_max, sequence.decoder.check_fit(sequence.branch, {&last, 1}));
    std::vector<Token>& round = sequence.round;
    round.assign(1, last);

    const engine::Generator::Lock lock(*sequence.generator);
    const drafting::Proposal proposal = {.tokens = {&last, 1},
                                         .sequence = sequence.branch.state.id(),
                                         .adapters = sequence.branch.mix->scales};
    std::vector<engine::State> forks;
    while (engine::count(round) <= longest) {
      const model::StepOutput output =
          forks.empty()
              ? sequence.head->start(std::array{&proposal}, forks)
              : sequence.head->extend(std::array{model::Feed{forks[0].id(), {&round.back(), 1}}});
      const drafting::Ranked best = drafting::rank(output.logits(0), sequence.scratch).front();
      if (best.share < sequence.options.p_min) break;
      round.push_back(best.token);
    }
    if (engine::count(round) <= sequence.options.n_min) round.resize(1);
    if (round.size() > 1) sequence.phase = Sequence::Phase::drafted;
    return std::span(round).subspan(1);
  });
}

void MtpSession::accept(std::size_t count) {
  Sequence& sequence = *sequence_;
  if (sequence.phase != Sequence::Phase::processed) {
    fail(ErrorKind::invalid_argument, "no processed draft is pending");
  }
  const std::size_t drafted = sequence.round.size() - 1;
  if (count > drafted) {
    fail(ErrorKind::invalid_argument, "cannot accept {} tokens of a draft of {}", count, drafted);
  }
  const engine::Generator::Lock lock(*sequence.generator);
  const std::size_t length = sequence.branch.tokens.size() - (drafted - count);
  sequence.branch.state.truncate(static_cast<int>(length));
  sequence.branch.tokens.resize(length);
  sequence.phase = Sequence::Phase::idle;
}

std::span<const float> MtpSession::logits(std::size_t row) const {
  const std::span<const float> all = sequence_->branch.logits;
  const std::size_t width = sequence_->generator->caps().vocabulary_size;
  if (row >= all.size() / width) {
    fail(ErrorKind::invalid_argument, "there is no row {} of logits; there are {}", row,
         all.size() / width);
  }
  return all.subspan(row * width, width);
}

std::span<const Token> MtpSession::tokens() const { return sequence_->branch.tokens; }

}  // namespace lockstep
