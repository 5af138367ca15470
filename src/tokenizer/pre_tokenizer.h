// The steps that split normalised text into words, which are then encoded one by one.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/pattern.h"

namespace lockstep::tokenizer {

/// What becomes of the text that a splitting pattern matches.
enum class SplitBehavior { isolated, removed, merged_with_previous, merged_with_next, contiguous };

/// Which parts of a text get a space in front if they have none: `first` is only the very start.
enum class PrependScheme { never, first, always };

struct PreTokenizer {
  enum class Type {
    split,
    metaspace,   ///< Spaces become `space`, and one is put in front as `scheme` says.
    byte_level,  ///< Each byte becomes its letter.
  };

  Type type = Type::split;
  text::Pattern pattern;
  SplitBehavior behavior = SplitBehavior::isolated;
  bool invert = false;  ///< `behavior` applies to what the pattern does not match.
  std::string space;
  PrependScheme scheme = PrependScheme::never;
};

PreTokenizer split_on(std::string_view regex, SplitBehavior behavior = SplitBehavior::isolated);

/// Starts a word at each `sign`, which stands for a space.
PreTokenizer split_before(std::string_view sign);

/// Words between white space, with each punctuation mark alone.
std::vector<PreTokenizer> bert_pre_tokenizers();

/// `steps` less those that mark spaces or put one in front.
std::vector<PreTokenizer> without_metaspace(std::vector<PreTokenizer> steps);

constexpr std::string_view kPunctuationPattern = R"([\p{P}$+<=>^`|~])";
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// "first" and so on, and back; any other name is an `unsupported` error.
std::string_view prepend_scheme_name(PrependScheme scheme);
PrependScheme parse_prepend_scheme(std::string_view name);

using WordHandler = std::function<void(std::string_view word)>;

/// Passes on each word of `text` in order. None is empty. `at_start` says that nothing, not even
/// an added token, comes before the text.
void pre_tokenize(std::span<const PreTokenizer> steps, std::string_view text, bool at_start,
                  const WordHandler& handle);

}  // namespace lockstep::tokenizer
