#include "tokenizer/wordpiece.h"

#include <algorithm>
#include <string>

#include "text/unicode.h"

namespace lockstep::tokenizer {

bool encode_wordpiece(const Vocabulary& vocabulary, const WordModel& model, std::string_view word,
                      std::vector<Token>& out) {
  const std::size_t continuations = std::count_if(word.begin(), word.end(), text::is_continuation_byte);
  if (word.size() - continuations > model.max_word_characters) return false;
  const std::size_t first = out.size();
  for (std::string_view prefix; !word.empty(); prefix = model.continuing_prefix) {
    std::string candidate = std::string(prefix).append(word);
    std::optional<Token> token;
    while (candidate.size() > prefix.size() && !(token = vocabulary.find_ordinary(candidate))) {
      candidate.resize(candidate.size() -
                       text::character_before(candidate, candidate.size()).length);
    }
    if (!token) {
      out.resize(first);
      return false;
    }
    out.push_back(*token);
    word.remove_prefix(candidate.size() - prefix.size());
  }
  return true;
}

}  // namespace lockstep::tokenizer
