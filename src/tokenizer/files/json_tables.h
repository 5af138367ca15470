#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace lockstep::tokenizer {

/// A tokenizer.json with its two large tables taken out. As JSON values they would need ten times
/// the file's size, in small blocks that the allocator does not give back.
struct JsonTables {
  StringTable spellings;           ///< The keys of model.vocab.
  std::vector<std::uint32_t> ids;  ///< Their values.
  StringTable merge_halves;        ///< Left, right, left, right and so on.
  std::string rest;                ///< Everything else, as JSON.
};

JsonTables split_json_tables(std::string_view text);

}  // namespace lockstep::tokenizer
