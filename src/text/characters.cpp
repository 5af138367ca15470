#include "text/characters.h"

#include <algorithm>
#include <cstddef>
#include <iterator>

namespace lockstep::text {
namespace {

// A character has at most one of these decompositions. Composition undoes only the primary ones.
enum Decomposition : std::uint8_t { kWhole, kPrimary, kCanonical, kCompatible, kRaisedOrLowered };

struct Record {
  std::uint8_t category = 0;
  std::uint8_t combining_class = 0;
  std::uint8_t grapheme_class = 0;
  std::uint8_t decomposition = kWhole;
  std::uint8_t parts = 0;           // The length of the decomposition.
  std::uint8_t joins_previous = 0;  // It is the second part of some composite.
  // The cases are distances from the character.
  std::int32_t lower = 0, upper = 0, title = 0, folded = 0;
};

struct LongFolding {
  char32_t code;
  char32_t folded[4];  // A zero ends it.
};

#include "text/character_data.inc"

constexpr char32_t kCodePoints = 0x110000;
constexpr char32_t kBlockSize = 128;
constexpr std::size_t kStoredBlocks = 364;  // Too few is an error at compile time.
constexpr std::size_t kCompositeSlots = 2048;

struct Composite {
  char32_t first, second, whole;
};

constexpr std::size_t composite_slot(char32_t first, char32_t second) {
  return ((first * 0x9E3779B1U + second) * 0x85EBCA6BU >> 16) % kCompositeSlots;
}

// The runs in a form that is looked up in constant time. Plain arrays are the cheapest for a
// compiler to fill.
struct CharacterIndex {
  std::uint16_t blocks[kCodePoints / kBlockSize];  // Where each block's entries start.
  std::uint16_t records[kStoredBlocks * kBlockSize];
  std::uint16_t first_parts[kStoredBlocks * kBlockSize];
  Composite composites[kCompositeSlots];  // A hash table, in which zeros mark a free slot.

  constexpr void add_composite(const Composite& composite) {
    std::size_t slot = composite_slot(composite.first, composite.second);
    while (composites[slot].whole != 0) slot = (slot + 1) % kCompositeSlots;
    composites[slot] = composite;
  }
};

constexpr CharacterIndex index_characters() {
  CharacterIndex index{};
  // Blocks that lie within a run share their entries with all others of the same record.
  std::uint16_t shared[std::size(kRecords)]{};
  std::uint16_t entry = 0, part = 0;
  char32_t code = 0;
  for (std::size_t run = 0; run < sizeof kRuns / sizeof *kRuns; run += 2) {
    const auto number = static_cast<std::uint16_t>(kRuns[run + 1]);
    const Record& record = kRecords[number];
    for (const char32_t end = code + kRuns[run]; code < end;) {
      const char32_t block = code / kBlockSize;
      if (code % kBlockSize == 0) {
        const bool uniform = end - code >= kBlockSize && record.parts == 0;
        if (uniform && shared[number] != 0) {
          index.blocks[block] = shared[number];
          code += kBlockSize;
          continue;
        }
        index.blocks[block] = entry;
        if (uniform) shared[number] = entry;
      }
      const char32_t stop = std::min<char32_t>(end, (block + 1) * kBlockSize);
      for (; code < stop; ++code, ++entry, part += record.parts) {
        index.records[entry] = number;
        if (record.parts == 0) continue;
        index.first_parts[entry] = part;
        if (record.decomposition == kPrimary) {
          index.add_composite({kParts[part], kParts[part + 1], code});
        }
      }
    }
  }
  return index;
}

constexpr CharacterIndex kCharacterIndex = index_characters();

std::size_t entry_of(char32_t code) {
  code = std::min<char32_t>(code, kCodePoints - 1);
  return kCharacterIndex.blocks[code / kBlockSize] + code % kBlockSize;
}

const Record& record_of(char32_t code) { return kRecords[kCharacterIndex.records[entry_of(code)]]; }

// A Hangul syllable is a number made of a leading consonant, a vowel and a trailing consonant, of
// which the first stands for none. See section 3.12 of the Unicode Standard.
constexpr char32_t kFirstSyllable = 0xAC00, kFirstLead = 0x1100, kFirstVowel = 0x1161;
constexpr char32_t kNoTrail = 0x11A7;
constexpr char32_t kLeads = 19, kVowels = 21, kTrails = 28;
constexpr char32_t kSyllables = kLeads * kVowels * kTrails;

}  // namespace

Category category_of(char32_t code) { return static_cast<Category>(record_of(code).category); }

std::string_view category_name(Category category) {
  constexpr std::string_view kNames =
      "CnLuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCo";
  return kNames.substr(2 * static_cast<std::size_t>(category), 2);
}

std::vector<CategoryRun> category_runs() {
  std::vector<CategoryRun> runs;
  char32_t code = 0;
  for (std::size_t run = 0; run < std::size(kRuns); run += 2) {
    const Category category = category_of(code);
    if (runs.empty() || runs.back().category != category) runs.push_back({code, code, category});
    code += kRuns[run];
    runs.back().last = code - 1;
  }
  return runs;
}

GraphemeClass grapheme_class(char32_t code) {
  return static_cast<GraphemeClass>(record_of(code).grapheme_class);
}

int combining_class(char32_t code) { return record_of(code).combining_class; }

bool is_superscript_or_subscript(char32_t code) {
  return record_of(code).decomposition == kRaisedOrLowered;
}

char32_t simple_lowercase(char32_t code) { return code + record_of(code).lower; }
char32_t simple_uppercase(char32_t code) { return code + record_of(code).upper; }
char32_t simple_titlecase(char32_t code) { return code + record_of(code).title; }

std::u32string fold_case(char32_t code) {
  const LongFolding* row = std::ranges::lower_bound(kLongFoldings, code, {}, &LongFolding::code);
  if (row != std::end(kLongFoldings) && row->code == code) return row->folded;
  return {static_cast<char32_t>(code + record_of(code).folded)};
}

void append_decomposition(char32_t code, Equivalence equivalence, std::u32string& out) {
  if (const char32_t syllable = code - kFirstSyllable; syllable < kSyllables) {
    out.push_back(kFirstLead + syllable / kTrails / kVowels);
    out.push_back(kFirstVowel + syllable / kTrails % kVowels);
    if (syllable % kTrails != 0) out.push_back(kNoTrail + syllable % kTrails);
    return;
  }
  const Record& record = record_of(code);
  if (record.parts == 0 ||
      (record.decomposition >= kCompatible && equivalence == Equivalence::canonical)) {
    out.push_back(code);
    return;
  }
  const char32_t* parts = kParts + kCharacterIndex.first_parts[entry_of(code)];
  for (int part = 0; part < record.parts; ++part) {
    append_decomposition(parts[part], equivalence, out);
  }
}

std::optional<char32_t> composite_of(char32_t first, char32_t second) {
  if (record_of(second).joins_previous == 0) return std::nullopt;
  const char32_t lead = first - kFirstLead, syllable = first - kFirstSyllable;
  const char32_t vowel = second - kFirstVowel, trail = second - kNoTrail;
  if (lead < kLeads && vowel < kVowels) return kFirstSyllable + (lead * kVowels + vowel) * kTrails;
  if (syllable < kSyllables && syllable % kTrails == 0 && trail < kTrails) return first + trail;
  for (std::size_t slot = composite_slot(first, second);; slot = (slot + 1) % kCompositeSlots) {
    const Composite& composite = kCharacterIndex.composites[slot];
    if (composite.whole == 0) return std::nullopt;
    if (composite.first == first && composite.second == second) return composite.whole;
  }
}

}  // namespace lockstep::text
