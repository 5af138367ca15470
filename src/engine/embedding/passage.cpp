#include "engine/embedding/passage.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "tokenizer/token_budget.h"

namespace lockstep::engine {
namespace {

constexpr std::string_view kQueryMark = "{query}";
constexpr std::string_view kDocumentMark = "{document}";
constexpr std::string_view kInstructionMark = "<Instruct>: ";
constexpr std::string_view kForeignIdsAdvice =
    "Send text, or ids from this model's tokenizer. LangChain's OpenAIEmbeddings sends the ids of "
    "another tokenizer unless you set check_embedding_ctx_length=False";

/// Its message already names the passage.
struct PassageTooLong : Error {
  PassageTooLong(std::string_view name, std::string_view tokens, std::size_t limit)
      : Error(ErrorKind::limit_exceeded,
              fmt::format("{} has {} tokens, and the limit is {}; shorten it, or let a text or "
                          "document be cut (truncate in a request; --truncate for embed, rerank "
                          "or serve)",
                          name, tokens, limit)) {}
};

// `name` must outlive the budget.
tokenizer::TokenBudget refusing_budget(std::size_t limit, std::string_view name) {
  return tokenizer::TokenBudget::refusing(limit, [limit, name](std::size_t least_tokens) {
    throw PassageTooLong(name, fmt::format("at least {}", least_tokens), limit);
  });
}

tokenizer::TokenBudget passage_budget(const PassageLimit& limit, std::string_view name) {
  return limit.truncate ? tokenizer::TokenBudget::truncating(limit.tokens)
                        : refusing_budget(limit.tokens, name);
}

void append_tokens(std::vector<Token>& to, std::span<const Token> tokens) {
  to.insert(to.end(), tokens.begin(), tokens.end());
}

template <class Encode>
auto encode_named(std::string_view name, const Encode& encode) {
  try {
    return encode();
  } catch (const PassageTooLong&) {
    throw;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
}

// `fixed` tokens are not the caller's text, and `trailing` of those follow it.
Passage fit_passage(Passage passage, std::size_t fixed, std::size_t trailing,
                    const PassageLimit& limit, std::string_view name) {
  std::vector<Token>& tokens = passage.tokens;
  if (tokens.empty()) {
    fail(ErrorKind::invalid_argument, "{} is empty; the model needs at least one token", name);
  }
  if (tokens.size() <= limit.tokens) return passage;
  if (!limit.truncate || fixed >= limit.tokens) {
    throw PassageTooLong(name, fmt::to_string(tokens.size()), limit.tokens);
  }
  tokens.erase(tokens.begin() + (limit.tokens - trailing), tokens.end() - trailing);
  tokens.shrink_to_fit();
  passage.truncated = true;
  return passage;
}

std::string spell_tokens(const tokenizer::Tokenizer& tokenizer, std::span<const Token> tokens) {
  std::string text;
  for (const Token token : tokens)
    text += fmt::format("{} ({}) ", tokenizer.spelling(token), token);
  return text;
}

void require_special_tokens(const tokenizer::Tokenizer& tokenizer, std::span<const Token> tokens,
                            std::string_view name) {
  const std::span<const Token> leading = tokenizer.leading_tokens();
  const std::span<const Token> trailing = tokenizer.trailing_tokens();
  if (tokens.size() >= leading.size() + trailing.size() &&
      std::ranges::equal(tokens.first(leading.size()), leading) &&
      std::ranges::equal(tokens.last(trailing.size()), trailing)) {
    return;
  }
  fail(ErrorKind::invalid_argument,
       "{} is token ids without the model's special tokens; expected {}... {}as its tokenizer "
       "gives. {}",
       name, spell_tokens(tokenizer, leading), spell_tokens(tokenizer, trailing),
       kForeignIdsAdvice);
}

// A model that puts nothing around a text gives no sure sign. Another tokenizer's ids seldom are
// the encoding of the text that they spell here, but the same goes for some generated tokens.
void warn_of_foreign_ids(const tokenizer::Tokenizer& tokenizer, const std::vector<Token>& tokens) {
  if (tokenizer.adds_bos() || tokenizer.adds_eos()) return;
  if (tokenizer.encode(tokenizer.decode(tokens)) == tokens) return;
  notify(LogLevel::warning, "token ids are not the model's own encoding of the text they spell. {}",
         kForeignIdsAdvice);
}

}  // namespace

Passage text_passage(const tokenizer::Tokenizer& tokenizer, tokenizer::TextSpan prompt,
                     std::string_view text, const PassageLimit& limit, std::string_view name) {
  tokenizer::TokenBudget budget = passage_budget(limit, name);
  const tokenizer::TextSpan spans[] = {prompt, {text}};
  Passage passage;
  append_tokens(passage.tokens, tokenizer.leading_tokens());
  append_tokens(passage.tokens,
                encode_named(name, [&] { return tokenizer.encode_spans(spans, &budget); }));
  append_tokens(passage.tokens, tokenizer.trailing_tokens());
  const std::size_t trailing = tokenizer.trailing_tokens().size();
  return fit_passage(std::move(passage), tokenizer.leading_tokens().size() + trailing, trailing,
                     limit, name);
}

Passage token_passage(const tokenizer::Tokenizer& tokenizer, std::span<const Token> tokens,
                      int vocabulary_size, const PassageLimit& limit, std::string_view name) {
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary_size) {
      fail(ErrorKind::invalid_argument,
           "{} has token {}, which is outside the vocabulary of {}. {}", name, token,
           vocabulary_size, kForeignIdsAdvice);
    }
  }
  if (!tokens.empty()) require_special_tokens(tokenizer, tokens, name);
  const std::size_t trailing = tokenizer.trailing_tokens().size();
  Passage passage =
      fit_passage({{tokens.begin(), tokens.end()}}, tokenizer.leading_tokens().size() + trailing,
                  trailing, limit, name);
  warn_of_foreign_ids(tokenizer, passage.tokens);
  return passage;
}

std::size_t prompt_length(const tokenizer::Tokenizer& tokenizer, tokenizer::TextSpan prompt) {
  if (prompt.text.empty()) return 0;
  return tokenizer.leading_tokens().size() + tokenizer.encode_spans({&prompt, 1}).size();
}

bool PairFormat::takes_instruction(std::string_view layout) {
  return layout.find(kInstructionMark) != std::string_view::npos;
}

PairFormat::PairFormat(const tokenizer::Tokenizer& tokenizer, std::string_view layout,
                       std::string_view query, const std::optional<std::string>& instruction,
                       const PassageLimit& limit)
    : tokenizer_(tokenizer), limit_(limit) {
  if (instruction && !takes_instruction(layout)) {
    fail(ErrorKind::unsupported, "this reranker takes no instruction");
  }
  if (!layout.empty()) read_layout(layout, query, instruction);
  tokenizer::TokenBudget budget = refusing_budget(limit.tokens, "the query");
  const std::size_t fixed = encode_named("the query", [&] {
    if (layout.empty()) use_special_tokens(query, budget);
    return join("", budget).tokens.size();
  });
  if (fixed >= limit.tokens) {
    fail(ErrorKind::limit_exceeded,
         "the query and the model's format have {} tokens, and the limit with a document is {}",
         fixed, limit.tokens);
  }
}

// One pass over the template, so that a mark in the query or the instruction stays text.
void PairFormat::read_layout(std::string_view layout, std::string_view query,
                             const std::optional<std::string>& instruction) {
  int queries = 0;
  int documents = 0;
  while (true) {
    const std::size_t at =
        std::min({layout.find(kQueryMark), layout.find(kDocumentMark),
                  instruction ? layout.find(kInstructionMark) : std::string_view::npos});
    spans_.push_back({layout.substr(0, at), true});
    if (at == std::string_view::npos) break;
    layout.remove_prefix(at);
    if (layout.starts_with(kQueryMark)) {
      ++queries;
      spans_.push_back({query});
      layout.remove_prefix(kQueryMark.size());
    } else if (layout.starts_with(kDocumentMark)) {
      ++documents;
      document_span_ = spans_.size();
      spans_.emplace_back();
      layout.remove_prefix(kDocumentMark.size());
    } else if (instruction) {
      spans_.insert(spans_.end(), {{kInstructionMark, true}, {*instruction}});
      layout.remove_prefix(std::min(layout.find('\n'), layout.size()));
    }
  }
  if (queries == 0 || documents != 1) {
    fail(ErrorKind::unsupported, "the model's rerank template must have {} in it, and {} once",
         kQueryMark, kDocumentMark);
  }
  after_ = tokenizer_.encode_spans(std::span(spans_).subspan(document_span_ + 1));
}

void PairFormat::use_special_tokens(std::string_view query, tokenizer::TokenBudget& budget) {
  const tokenizer::SpecialTokens& special = tokenizer_.special();
  append_tokens(after_, tokenizer_.trailing_tokens());
  before_ = tokenizer_.encode(query, {.parse_special = false, .budget = &budget});
  // BERT's texts already end with the separator, for want of an EOS.
  const bool has_separated = !after_.empty() && !special.eos;
  const std::optional<Token> separator = special.separator ? special.separator : special.eos;
  if (tokenizer_.adds_separator() && !has_separated && separator) before_.push_back(*separator);
}

// Whether the tokens after the document are the same for every document. A template's plain text
// may merge with the end of one.
bool PairFormat::has_fixed_ending() const {
  return spans_.empty() || after_.empty() ||
         tokenizer_.kind(after_.front()) == tokenizer::TokenKind::control;
}

Passage PairFormat::join(std::string_view document, tokenizer::TokenBudget& budget) const {
  if (!spans_.empty()) {
    std::vector<tokenizer::TextSpan> spans = spans_;
    spans[document_span_].text = document;
    Passage passage{tokenizer_.encode_spans(spans, &budget)};
    // The encoding stopped early, so cutting must find the template's ending in its place.
    if (budget.is_spent()) append_tokens(passage.tokens, after_);
    return passage;
  }
  Passage passage{.tokens = before_, .second_text = before_.size()};
  append_tokens(passage.tokens,
                tokenizer_.encode(
                    document, {.add_special = false, .parse_special = false, .budget = &budget}));
  append_tokens(passage.tokens, after_);
  return passage;
}

Passage PairFormat::passage(std::string_view document, std::string_view name) const {
  const std::string pair_name = fmt::format("{} with the query", name);
  tokenizer::TokenBudget budget;
  if (!limit_.truncate || has_fixed_ending()) budget = passage_budget(limit_, pair_name);
  return fit_passage(encode_named(name, [&] { return join(document, budget); }), after_.size(),
                     after_.size(), limit_, pair_name);
}

}  // namespace lockstep::engine
