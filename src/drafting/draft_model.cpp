// Drafts with a second, smaller model.

#include <algorithm>
#include <map>

#include "drafting/cheap_model.h"

namespace lockstep::drafting {
namespace {

/// The most tokens that a draft's first pass reads for one choice. More than that are a backlog.
constexpr int kMostUnread = 8;

/// Keeps, for each choice, the state of tokens that are certain. Drafts go to forks of it, since
/// recurrent state cannot take back several passes.
class DraftModel final : public CheapModel {
 public:
  explicit DraftModel(std::unique_ptr<model::Runner> runner)
      : runner_(std::move(runner)), most_unread_(std::min(kMostUnread, caps().max_step_tokens)) {}

  const model::Capabilities& caps() const override { return runner_->caps(); }
  int max_group() const override {
    return std::min(caps().max_step_outputs, caps().max_step_tokens / most_unread_);
  }

  int backlog(const Proposal& proposal) override {
    const int unread = static_cast<int>(follow(proposal).unread().size());
    return unread > most_unread_ ? unread : 0;
  }

  int read_backlog(const Proposal& proposal, int most) override {
    Reader& reader = follow(proposal);
    if (std::ssize(reader.unread()) <= most_unread_) return 0;
    // Another choice may have read the same prompt since this reader was made.
    Reader other = new_reader(proposal);
    catch_up(other, proposal);
    if (other.unread().size() < reader.unread().size()) reader = std::move(other);
    int count = 0;
    if (const std::span<const Token> unread = reader.unread(); std::ssize(unread) > most_unread_) {
      // The last token is left for start(), which wants its logits.
      count = std::min(most, static_cast<int>(unread.size()) - 1);
      model::Feed feed{reader.state.id(), unread.first(count), 0, /*outputs=*/0};
      model::feed_all(*runner_, {&feed, 1});
    }
    last_ = reader.fork();
    return count;
  }

  model::StepOutput start(std::span<const Proposal* const> group,
                          std::vector<model::State>& scratch) override {
    feeds_.clear();
    for (const Proposal* proposal : group) {
      const Reader& reader = readers_.at(proposal->id);
      feeds_.push_back({.sequence = reader.state.id(), .tokens = reader.unread()});
    }
    const model::StepOutput output = runner_->step(feeds_);
    vocabulary_ = caps().exits_early ? common_vocabulary(caps(), group) : 0;
    for (const Proposal* proposal : group)
      scratch.push_back(readers_.at(proposal->id).state.fork());
    return output;
  }

  model::StepOutput extend(std::span<const model::Feed> feeds) override {
    if (vocabulary_ == 0) return runner_->step(feeds);
    return runner_->draft_step(feeds,
                               {model::DraftPath::Kind::early_exit, caps().layers, vocabulary_});
  }

  void forget(ChoiceId id) override {
    auto reader = readers_.extract(id);
    if (!reader || reader.mapped().has_siblings || reader.mapped().state.length() == 0) return;
    last_ = std::move(reader.mapped());
  }

  std::size_t release_memory() override {
    const std::size_t before = runner_->held_bytes();
    last_ = {};
    runner_->release_memory();
    return before - runner_->held_bytes();
  }

 private:
  struct Reader {
    model::Salt salt = model::kNoSalt;
    model::State state;         // holds a leading part of `tokens`
    std::vector<Token> tokens;  // the choice's, from `start` on
    std::size_t start = 0;
    bool has_siblings = false;  // its siblings need the state at the prompt's end

    Reader fork() const { return {salt, state.fork(), tokens, start}; }
    std::span<const Token> unread() const { return std::span(tokens).subspan(state.length()); }
  };

  Reader& follow(const Proposal& proposal) {
    Reader& reader = readers_[proposal.id];
    if (!reader.state) reader = new_reader(proposal);
    catch_up(reader, proposal);
    return reader;
  }

  /// Leaves at least the last token unread, and room in the context for a draft.
  void catch_up(Reader& reader, const Proposal& proposal) const {
    const std::size_t size = proposal.tokens.size();
    const std::size_t context = caps().context_length;
    if (size <= reader.start || size - reader.start > context - context / 8) {
      reader.start = size - std::min(size, std::max<std::size_t>(1, context / 2));
    }
    const std::span<const Token> wanted = proposal.tokens.subspan(reader.start);
    const auto same = [&](Token token, Token held) { return readable(token) == held; };
    const std::size_t common =
        std::ranges::mismatch(wanted, reader.tokens, same).in1 - wanted.begin();
    reader.state.truncate(static_cast<int>(std::min(common, wanted.size() - 1)));
    reader.tokens.resize(common);
    for (const Token token : wanted.subspan(common)) reader.tokens.push_back(readable(token));
  }

  /// Starts from the state of the choice that last ended or read a backlog. The former suits a
  /// chat's next turn, and the latter a request's other choices.
  Reader new_reader(const Proposal& proposal) {
    const bool resumes = last_.state && last_.salt == proposal.salt;
    Reader reader = resumes ? last_.fork() : Reader{proposal.salt, model::State(*runner_)};
    reader.has_siblings = proposal.params->n_choices > 1;
    return reader;
  }

  Token readable(Token token) const {
    return token >= 0 && token < caps().vocabulary_size ? token : 0;
  }

  std::unique_ptr<model::Runner> runner_;
  int most_unread_;
  int vocabulary_ = 0;  // for the passes on forks, as in DraftPath
  std::map<ChoiceId, Reader> readers_;
  Reader last_;
  std::vector<model::Feed> feeds_;
};

}  // namespace

std::unique_ptr<CheapModel> make_draft_model(std::unique_ptr<model::Runner> runner) {
  return std::make_unique<DraftModel>(std::move(runner));
}

}  // namespace lockstep::drafting
