#pragma once

#include <string_view>
#include <vector>

#include "tokenizer/definition.h"

namespace lockstep::tokenizer {

/// Appends the longest token at each place of `word`. False, with nothing appended, if the word is
/// too long or some part of it has no token.
bool encode_wordpiece(const Vocabulary& vocabulary, const WordModel& model, std::string_view word,
                      std::vector<Token>& out);

}  // namespace lockstep::tokenizer
