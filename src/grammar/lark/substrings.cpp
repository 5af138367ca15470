#include "grammar/lark/substrings.h"

#include <nlohmann/json.hpp>

#include <span>
#include <string>
#include <vector>

#include "base/json_reader.h"
#include "grammar/lark/regex.h"

namespace lockstep::grammar {
namespace {

enum class ChunkSize : std::uint8_t { character, word };

/// A word is a run of letters and digits, of white space, or of other characters.
std::vector<Expr> split_chunks(std::string_view text, ChunkSize size, Speller& speller) {
  static const CharSet letters = [] {
    const auto category = [](auto name) { return CharSet::category(name).value_or(CharSet()); };
    return (unicode_word_chars() & ~category("Pc")) | category("N") | CharSet::single('_');
  }();
  const auto kind_of_first = [](std::string_view rest) {
    const char32_t code = take_code_point(rest);
    return letters.has(code) ? 0 : unicode_spaces().has(code) ? 1 : 2;
  };
  std::vector<Expr> chunks;
  while (!text.empty()) {
    const std::string_view start = text;
    const int kind = kind_of_first(text);
    do {
      take_code_point(text);
    } while (size == ChunkSize::word && !text.empty() && kind_of_first(text) == kind);
    speller.expressions().budget().charge(sizeof(Expr));
    chunks.push_back(speller.spellings(start.substr(0, start.size() - text.size())));
  }
  return chunks;
}

/// The runs of a list of chunks, by where they lie. All but `whole` include the empty run.
struct ChunkRuns {
  Expr whole, from_start, to_end, anywhere;
};

// Halving keeps the expressions shallow, however long the text is.
ChunkRuns runs_of(std::span<const Expr> chunks, Expressions& pool) {
  if (chunks.size() == 1) {
    const Expr part = pool.optional(chunks.front());
    return {chunks.front(), part, part, part};
  }
  const ChunkRuns left = runs_of(chunks.first(chunks.size() / 2), pool);
  const ChunkRuns right = runs_of(chunks.subspan(chunks.size() / 2), pool);
  return {pool.concat(left.whole, right.whole),
          pool.either({left.from_start, pool.concat(left.whole, right.from_start)}),
          pool.either({pool.concat(left.to_end, right.whole), right.to_end}),
          pool.either({left.anywhere, pool.concat(left.to_end, right.from_start), right.anywhere})};
}

}  // namespace

Expr compile_substrings(std::string_view json, Speller& speller) {
  const JsonReader argument = JsonReader::parse(json, "the value after %regex");
  const JsonReader listed = argument["substring_chunks"];
  const JsonReader words = argument["substring_words"];
  const JsonReader characters = argument["substring_chars"];
  argument.refuse_unread(ErrorKind::unsupported);
  if (argument->size() != 1 || !(listed || words || characters)) {
    argument.reject("one of substring_chunks, substring_words and substring_chars");
  }
  const std::vector<Expr> chunks =
      listed  ? listed.map([&](const JsonReader& chunk) { return speller.spellings(chunk.text()); })
      : words ? split_chunks(words.text(), ChunkSize::word, speller)
              : split_chunks(characters.text(), ChunkSize::character, speller);
  return chunks.empty() ? kEmpty : runs_of(chunks, speller.expressions()).anywhere;
}

}  // namespace lockstep::grammar
