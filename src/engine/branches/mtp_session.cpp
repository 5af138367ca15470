#include "lockstep/mtp_session.h"

#include "base/error.h"
#include "base/float_mode.h"
#include "base/typed_errors.h"
#include "drafting/history/ranking_table.h"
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
      : generator(std::move(model)), options(chosen) {
    check_mtp_options(options, generator->caps());
  }

  ~Sequence() {
    const engine::Generator::Turn turn(*generator);
    node.state = {};
  }

  /// Checks that `tokens` can be added, and returns the room that they would leave.
  int room_after(std::span<const Token> tokens) const {
    if (node.tokens.empty()) fail(ErrorKind::invalid_argument, "call begin() with a prompt first");
    generator->admission().check_tokens(tokens, "the input");
    const std::size_t size = node.tokens.size() + tokens.size();
    const std::size_t context = generator->caps().context_length;
    if (size > context) {
      fail(ErrorKind::limit_exceeded, "the session would have {} tokens, but the context holds {}",
           size, context);
    }
    return static_cast<int>(context - size);
  }

  const std::shared_ptr<engine::Generator> generator;
  const MtpOptions options;
  engine::BranchNode node;   // its logits are all the rows, end to end
  std::vector<Token> round;  // `last`, then the draft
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

void MtpSession::begin(std::span<const Token> prompt) try {
  if (prompt.empty()) fail(ErrorKind::invalid_argument, "the prompt is empty");
  auto fresh = std::make_unique<Sequence>(sequence_->generator, sequence_->options);
  {
    const engine::Generator::Turn turn(*fresh->generator);
    fresh->node.state = engine::State(turn.runner());
  }
  engine::BranchDecoder decoder(*fresh->generator);
  decoder.begin();
  decoder.add(fresh->node, prompt);
  decoder.finish(Logits::keep);
  sequence_ = std::move(fresh);
} catch (...) {
  rethrow_as_error();
}

void MtpSession::process(std::span<const Token> tokens) try {
  Sequence& sequence = *sequence_;
  const bool pending = sequence.phase != Sequence::Phase::idle;
  if (sequence.phase == Sequence::Phase::processed) {
    fail(ErrorKind::invalid_argument, "the draft has been processed; accept() comes next");
  }
  if (pending && !std::ranges::equal(tokens, sequence.round)) {
    fail(ErrorKind::invalid_argument, "a draft is pending; process its last token and then it");
  }
  sequence.room_after(tokens);
  const int rows = engine::count(tokens);
  const model::Feed feed = {sequence.node.state.id(), tokens, pending ? rows - 1 : 0, rows};

  const engine::Generator::Turn turn(*sequence.generator);
  if (!turn.store().make_room(turn.runner().growth_bytes(feed))) {
    fail(ErrorKind::out_of_memory, "the budget of {} bytes of state has no room for {} more tokens",
         turn.store().budget_bytes(), rows);
  }
  const std::vector<Token> added(tokens.begin(), tokens.end());  // they may be a view of tokens()
  // After the step nothing may fail. The tokens have had room for a whole context since begin().
  std::vector<float>& logits = sequence.node.logits;
  logits.reserve(tokens.size() * sequence.generator->caps().vocabulary_size);
  const model::StepOutput output = turn.runner().step({&feed, 1});
  sequence.node.tokens.insert(sequence.node.tokens.end(), added.begin(), added.end());
  logits.clear();
  for (int row = 0; row < rows; ++row) {
    logits.insert(logits.end(), output.logits(row).begin(), output.logits(row).end());
  }
  if (pending) sequence.phase = Sequence::Phase::processed;
} catch (...) {
  rethrow_as_error();
}

std::span<const Token> MtpSession::draft(Token last) try {
  Sequence& sequence = *sequence_;
  if (sequence.phase != Sequence::Phase::idle) {
    fail(ErrorKind::invalid_argument, "a draft is pending; process() and accept() it first");
  }
  const int longest = std::min(sequence.options.n_max, sequence.room_after({&last, 1}));
  std::vector<Token>& round = sequence.round;
  round.assign(1, last);

  const FloatMode float_mode;
  const engine::Generator::Turn turn(*sequence.generator);
  const engine::State fork = sequence.node.state.fork();
  while (engine::count(round) <= longest) {
    const model::Feed feed = {fork.id(), {&round.back(), 1}};
    const std::span<const float> row = turn.runner().guess({&feed, 1}, {}).logits(0);
    const drafting::Ranked best = drafting::rank(row, sequence.scratch).front();
    if (best.share < sequence.options.p_min) break;
    round.push_back(best.token);
  }
  if (engine::count(round) <= sequence.options.n_min) round.resize(1);
  if (round.size() > 1) sequence.phase = Sequence::Phase::drafted;
  return std::span(round).subspan(1);
} catch (...) {
  rethrow_as_error();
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
  const engine::Generator::Turn turn(*sequence.generator);
  const std::size_t length = sequence.node.tokens.size() - (drafted - count);
  sequence.node.state.truncate(static_cast<int>(length));
  sequence.node.tokens.resize(length);
  sequence.phase = Sequence::Phase::idle;
}

std::span<const float> MtpSession::logits(std::size_t row) const {
  const std::span<const float> all = sequence_->node.logits;
  const std::size_t width = sequence_->generator->caps().vocabulary_size;
  if (row >= all.size() / width) {
    fail(ErrorKind::invalid_argument, "there is no row {} of logits; there are {}", row,
         all.size() / width);
  }
  return all.subspan(row * width, width);
}

std::span<const Token> MtpSession::tokens() const { return sequence_->node.tokens; }

}  // namespace lockstep
