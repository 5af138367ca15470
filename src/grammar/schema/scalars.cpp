#include "grammar/schema/scalars.h"

#include "base/spelling.h"
#include "grammar/schema/formats.h"

namespace lockstep::grammar {

Scalars ScalarDomain::leaf(const Clause& clause, bool negate) {
  if (const auto* types = std::get_if<Types>(&clause)) {
    const auto mask = static_cast<TypeMask>(negate ? ~types->mask & kEveryType : types->mask);
    return {mask, (mask & kNumberType) != 0 ? kAnything : kNothing,
            (mask & kStringType) != 0 ? kAnything : kNothing};
  }
  Scalars result = negate ? Scalars{} : everything();
  if (const auto* test = std::get_if<NumberTest>(&clause)) {
    result.numbers = tested_numbers(pool_, *test, negate, exponents_);
    result.needed = needed_digits(*test, negate);
  } else if (const auto* list = std::get_if<StringIn>(&clause)) {
    result.strings = listed_strings(*list, negate);
  } else if (const auto* length = std::get_if<StringLength>(&clause)) {
    result.strings = sized_strings(*length, negate);
  } else if (const auto* pattern = std::get_if<StringPattern>(&clause)) {
    result.strings = matching_strings(*pattern, negate);
    for (std::size_t i = 0; !negate && i < kFormatsWithNumbers.size(); ++i) {
      if (pattern->format == kFormatsWithNumbers[i]) result.formats = 1U << i;
    }
  } else {
    result.types |= std::holds_alternative<ArrayShape>(clause) ? kArrayType : kObjectType;
  }
  return result;
}

Expr ScalarDomain::listed_strings(const StringIn& list, bool negate) {
  std::vector<Expr> texts;
  texts.reserve(list.texts.size());
  for (const std::string_view text : list.texts) {
    texts.push_back(negate ? speller_.spellings(text) : pool_.literal(speller_.usual(text)));
  }
  const Expr listed = pool_.either(texts);
  return negate ? pool_.both({speller_.any_text(), pool_.complement(listed)}) : listed;
}

Expr ScalarDomain::sized_strings(const StringLength& length, bool negate) {
  const auto sized = [&](std::uint32_t min, std::uint32_t max) {
    return pool_.repeat(speller_.free_char(), min, max);
  };
  if (!negate) return sized(length.min, length.max);
  return pool_.either({length.min > 0 ? sized(0, length.min - 1) : kNothing,
                       length.max != kUnbounded ? sized(length.max + 1, kUnbounded) : kNothing});
}

Expr ScalarDomain::matching_strings(const StringPattern& pattern, bool negate) {
  Expr matching = kNothing;
  try {
    matching = compile_pattern(pattern.pattern, pattern.anchoring, speller_);
  } catch (const Error& error) {
    fail(error.kind(), "the schema's '{}' cannot be enforced: {}", pattern.keyword, error.what());
  }
  return negate ? pool_.both({speller_.any_text(), pool_.complement(matching)}) : matching;
}

Expr ScalarDomain::intersect(Expr left, Expr right) {
  if (left == kAnything || right == kNothing) return right;
  return right == kAnything || left == kNothing ? left : pool_.both({left, right});
}

Scalars ScalarDomain::meet(const Scalars& left, const Scalars& right) {
  return {static_cast<TypeMask>(left.types & right.types), intersect(left.numbers, right.numbers),
          intersect(left.strings, right.strings), left.needed.at_least(right.needed),
          left.formats | right.formats};
}

Scalars ScalarDomain::join(const std::vector<Scalars>& options) {
  TypeMask types = 0;
  Digits needed;
  unsigned formats = 0;
  std::vector<Expr> numbers;
  std::vector<Expr> strings;
  for (const Scalars& option : options) {
    types |= option.types;
    formats |= option.formats;
    needed = needed.at_least(option.needed);
    numbers.push_back(option.numbers);
    strings.push_back(option.strings);
  }
  return {types, pool_.either(numbers), pool_.either(strings), needed, formats};
}

Scalars ScalarDomain::without(const Scalars& value, const Scalars& other,
                              const std::function<const Scalars&()>& outside) {
  const Scalars common = meet(value, other);
  if (is_empty(common)) return value;
  const Scalars rest = meet(value, outside());
  return {rest.types, automaton_.alive(common.numbers) ? rest.numbers : value.numbers,
          automaton_.alive(common.strings) ? rest.strings : value.strings, rest.needed,
          rest.formats};
}

// The whole value is the one slot. Arrays and objects are left to their own domains.
std::vector<Profile> ScalarDomain::profiles(const Scalars& value) {
  Scalars alone = value;
  alone.types &= kWordTypes;
  return {{.slots = {{"", true, labels(alone)}}, .closed = true}};
}

bool ScalarDomain::is_exhausted(const Scalars& value) {
  return (value.types & kWordTypes) == 0 && !automaton_.alive(value.numbers) &&
         !automaton_.alive(value.strings);
}

bool ScalarDomain::is_empty(const Scalars& value) {
  return (value.types & (kArrayType | kObjectType)) == 0 && is_exhausted(value);
}

const Labels* ScalarDomain::labels(const Scalars& value) {
  if ((value.types & (kArrayType | kObjectType)) != 0) return nullptr;
  const auto [known, added] = labels_.try_emplace({value.types, value.numbers, value.strings});
  std::optional<Labels>& found = known->second;
  if (added) found = list_labels(value);
  return found ? &*found : nullptr;
}

std::optional<Labels> ScalarDomain::list_labels(const Scalars& value) {
  constexpr std::size_t kMaxLabels = 256;
  const auto strings = automaton_.strings(value.strings, kMaxLabels);
  const auto numbers = automaton_.strings(value.numbers, kMaxLabels);
  if (!strings || !numbers) return std::nullopt;
  Labels list;
  for (const std::string& text : *strings) list.push_back('"' + text);
  for (const std::string& text : *numbers) {
    const double number = parse_real(text).value_or(0);
    list.push_back(fmt::format("{}", number + 0.0));  // 1 and 1.0 are one value, as are 0 and -0.
  }
  for (const TypeMask type : {kNullType, kTrueType, kFalseType}) {
    if ((value.types & type) != 0) list.push_back(fmt::format("type {}", type));
  }
  constexpr std::size_t kBytesBesideText = 32;
  for (const std::string& label : list) pool_.budget().charge(kBytesBesideText + label.size());
  return list;
}

bool ScalarDomain::has_string(const Scalars& value, std::string_view text) {
  return value.strings == kAnything || automaton_.matches(value.strings, speller_.usual(text));
}

// The limit applies only to a finished value. Inside a `not` or a `oneOf`, a format must keep its
// full meaning, or a long time would pass for something else.
Expr ScalarDomain::short_strings(const Scalars& value, std::uint32_t max_digits) {
  Expr strings = value.strings;
  for (std::size_t format = 0; format < kFormatsWithNumbers.size(); ++format) {
    if ((value.formats >> format & 1) == 0 || max_digits == 0) continue;
    const Expr all = format_strings(format, 0);
    if (strings == all) return format_strings(format, max_digits);
    constexpr std::size_t kMostListed = 256;
    if (automaton_.strings(strings, kMostListed)) break;  // An enum keeps all its values.
    for (std::uint32_t most = max_digits; most <= kMaxDigits; most *= 2) {
      const Expr allowed = pool_.either({pool_.complement(all), format_strings(format, most)});
      const Expr bounded = pool_.both({strings, allowed});
      if (!automaton_.alive(bounded)) continue;
      strings = bounded;
      break;
    }
  }
  return strings;
}

Expr ScalarDomain::format_strings(std::size_t format, std::uint32_t max_digits) {
  const auto [known, added] = format_strings_.try_emplace({format, max_digits});
  if (!added) return known->second;
  std::string pattern(format_pattern(kFormatsWithNumbers[format]).value_or(""));
  for (std::size_t at = 0; max_digits > 0 && (at = pattern.find(R"(\d+)")) != std::string::npos;) {
    pattern.replace(at + 2, 1, fmt::format("{{1,{}}}", max_digits));
  }
  return known->second = compile_pattern(pattern, Anchoring::whole, speller_);
}

}  // namespace lockstep::grammar
