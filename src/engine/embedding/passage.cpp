#include "engine/embedding/passage.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep::engine {
namespace {

constexpr text::EncodeOptions kPlainText{.add_special = false, .parse_special = false};
constexpr std::string_view kQueryMark = "{query}";
constexpr std::string_view kDocumentMark = "{document}";
constexpr std::string_view kInstructionMark = "<Instruct>: ";

void append_tokens(std::vector<Token>& to, std::span<const Token> tokens) {
  to.insert(to.end(), tokens.begin(), tokens.end());
}

template <class Encode>
auto encode_named(std::string_view name, const Encode& encode) {
  try {
    return encode();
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
    fail(ErrorKind::limit_exceeded, "{} has {} tokens, and the limit is {}", name, tokens.size(),
         limit.tokens);
  }
  tokens.erase(tokens.begin() + (limit.tokens - trailing), tokens.end() - trailing);
  tokens.shrink_to_fit();
  passage.truncated = true;
  return passage;
}

}  // namespace

Passage text_passage(const text::Tokenizer& tokenizer, std::string_view text,
                     const PassageLimit& limit, std::string_view name) {
  const std::size_t trailing = tokenizer.trailing_tokens().size();
  return fit_passage(
      {encode_named(name, [&] { return tokenizer.encode(text, {.parse_special = false}); })},
      tokenizer.leading_tokens().size() + trailing, trailing, limit, name);
}

Passage token_passage(std::span<const Token> tokens, int vocabulary_size, const PassageLimit& limit,
                      std::string_view name) {
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary_size) {
      fail(ErrorKind::invalid_argument, "{} has token {}, which is outside the vocabulary of {}",
           name, token, vocabulary_size);
    }
  }
  return fit_passage({{tokens.begin(), tokens.end()}}, 0, 0, limit, name);
}

PairFormat::PairFormat(const text::Tokenizer& tokenizer, std::string_view layout,
                       std::string_view query, const std::optional<std::string>& instruction,
                       const PassageLimit& limit)
    : tokenizer_(tokenizer), limit_(limit) {
  if (instruction && layout.find(kInstructionMark) == std::string_view::npos) {
    fail(ErrorKind::unsupported, "this reranker takes no instruction");
  }
  if (!layout.empty()) read_layout(layout, query, instruction);
  const std::size_t fixed = encode_named("the query", [&] {
    if (layout.empty()) use_special_tokens(query);
    return join("").tokens.size();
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

void PairFormat::use_special_tokens(std::string_view query) {
  const text::SpecialTokens& special = tokenizer_.special();
  append_tokens(after_, tokenizer_.trailing_tokens());
  before_ = tokenizer_.encode(query, {.parse_special = false});
  // BERT's texts already end with the separator, for want of an EOS.
  const bool has_separated = !after_.empty() && !special.eos;
  const std::optional<Token> separator = special.separator ? special.separator : special.eos;
  if (tokenizer_.adds_separator() && !has_separated && separator) before_.push_back(*separator);
}

Passage PairFormat::join(std::string_view document) const {
  if (!spans_.empty()) {
    std::vector<text::TextSpan> spans = spans_;
    spans[document_span_].text = document;
    return {tokenizer_.encode_spans(spans)};
  }
  Passage passage{.tokens = before_, .second_text = before_.size()};
  append_tokens(passage.tokens, tokenizer_.encode(document, kPlainText));
  append_tokens(passage.tokens, after_);
  return passage;
}

Passage PairFormat::passage(std::string_view document, std::string_view name) const {
  return fit_passage(encode_named(name, [&] { return join(document); }), after_.size(),
                     after_.size(), limit_, fmt::format("{} with the query", name));
}

}  // namespace lockstep::engine
