// Encodes text in the order of the `tokenizers` package: find the added tokens, normalise what lies
// between them, find the normalised added tokens, split into words, and encode each word.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/string_automaton.h"
#include "tokenizer/bpe.h"
#include "tokenizer/definition.h"
#include "tokenizer/token_budget.h"
#include "tokenizer/unigram.h"

namespace lockstep::tokenizer {

/// Bounds the work of looking for added tokens at one place in a text.
constexpr std::size_t kMaxAddedTokenBytes = 1024;

/// Finds one set of a tokenizer's added tokens: those looked for before normalising, or after.
class AddedTokenFinder {
 public:
  struct Found {
    text::Range range;  ///< With the white space that the token takes.
    Token token;
  };

  AddedTokenFinder(const Definition& definition, bool normalized);

  /// The leftmost, then longest, token from `offset` on. A control token counts only inside one of
  /// the `trusted` ranges, which are in order and do not touch.
  std::optional<Found> find(std::string_view text, std::size_t offset,
                            std::span<const text::Range> trusted) const;

  bool has_control() const;

 private:
  struct Entry {
    AddedToken token;
    std::size_t length;
    bool control;
  };

  const Entry* longest_at(std::string_view text, std::size_t begin,
                          std::span<const text::Range> trusted) const;

  std::vector<Entry> entries_;
  text::StringAutomaton automaton_;
};

/// Wraps a ForeignModel so that it keeps a Tokenizer's guarantees, such as that untrusted text
/// yields no control token.
class ForeignSplitter {
 public:
  /// The definition must outlive this.
  explicit ForeignSplitter(const Definition& definition);

  /// For text between added tokens, so it gives no control token.
  void encode(std::string_view text, std::vector<Token>& out) const;
  /// As Tokenizer::encode_continuation().
  void encode_continuation(std::string_view text, std::vector<Token>& out) const;

 private:
  /// Encodes greedily, with the longest ordinary piece at each position.
  void spell(std::string_view text, std::vector<Token>& out) const;

  const Vocabulary& vocabulary_;
  const ForeignModel& model_;
  std::unordered_map<std::string_view, Token> ordinary_;  // by piece
  std::size_t longest_ = 0;
};

class Pipeline {
 public:
  /// The definition must outlive this.
  explicit Pipeline(const Definition& definition);

  /// `trusted` is where control tokens may be: ranges of whole characters, in order, not touching.
  /// `budget` may be null.
  void encode(std::string_view text, std::span<const text::Range> trusted, TokenBudget* budget,
              std::vector<Token>& out, PassageStore store = {}) const;

  /// Only splits into words and encodes them, skipping every step that would change the text.
  void encode_continuation(std::string_view text, std::vector<Token>& out) const;

 private:
  /// A word that a call has encoded, and where its tokens are in the call's output.
  struct SeenWord {
    std::string text;
    std::size_t first = 0;
    std::size_t count = 0;
  };

  struct Call {
    std::vector<Token>& out;
    TokenBudget* budget = nullptr;
    Bpe::Scratch scratch;
    Unigram::Scratch paths;
    /// Most words of a long text have come before. Each has one place here, by its hash, and takes
    /// it from any other. They last for one call, so no caller's speed tells of another's text.
    std::vector<SeenWord> seen;
    std::size_t words = 0;

    /// The place for the text's next word, which may hold another. Null if it is not worth one.
    SeenWord* place_of(std::string_view word);
    /// Tells the budget of `bytes` of text, which gave the tokens from `out[first]` on.
    void spend(std::size_t bytes, std::size_t first) const;
    /// Whether this part is so long that a cheap lower bound on its tokens should be checked first.
    bool is_worth_a_bound(std::string_view part) const;
    void report_dropped() const;
  };

  template <class Handle>
  static void split_at_added(const AddedTokenFinder& finder, std::string_view text,
                             std::span<const text::Range> trusted, Call& call, Handle handle);
  static void encode_foreign(const ForeignSplitter& foreign, std::string_view text, Call& call);
  void encode_in_slices(std::string_view text, Call& call) const;
  void encode_passage(std::string_view text, bool at_start, PassageStore store, Call& call) const;
  void encode_between_added(std::string_view text, std::vector<text::Range> trusted, bool at_start,
                            Call& call) const;
  void encode_word(std::string_view word, Call& call) const;
  void append_word(std::string_view word, Call& call) const;

  const Definition& definition_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
  bool normalized_control_;  // Trust must be carried through normalising.
  bool splits_at_spaces_;    // No step looks across a space, so a text can be cut at any.
  std::vector<PreTokenizer> continuation_steps_;
  Bpe bpe_;
  std::optional<Unigram> unigram_;
  std::optional<ForeignSplitter> foreign_;
};

}  // namespace lockstep::tokenizer
