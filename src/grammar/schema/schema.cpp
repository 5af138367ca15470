#include "grammar/schema/schema.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <unordered_map>

#include "base/spelling.h"
#include "grammar/schema/numbers.h"
#include "grammar/schema/reader.h"
#include "grammar/schema/shapes.h"

namespace lockstep::grammar {
namespace {

/// Arrays with witnesses get a rule for each index and set of witnesses found.
constexpr std::size_t kMaxItemRules = 4096;
constexpr std::size_t kMaxItemWitnesses = 6;

/// No grammar can remember keys, but keys with different checksums are certainly different. The
/// count of checksums is a prime, and no more than kMaxUnordered.
constexpr std::uint32_t kKeyChecksums = 61;
constexpr std::uint32_t kMaxDistinctKeys = 32;

/// A graph whose state `n` accepts the keys with the checksum `n`. It has no escapes, so that a key
/// has one spelling. Only the first byte of a character counts, which keeps plain GBNF small.
std::uint32_t key_checksums(Expressions& pool) {
  std::array<ByteSet, kKeyChecksums> by_weight;
  for (unsigned byte = 0; byte < 256; ++byte) {
    if (byte != '\\') by_weight[byte >> 6 == 2 ? 0 : byte % kKeyChecksums].add(byte);
  }
  std::vector<GraphState> states(kKeyChecksums);
  states.front().accepts = true;
  for (std::uint32_t weight = 0; weight < kKeyChecksums; ++weight) {
    const Expr label = pool.bytes(by_weight[weight]);
    for (std::uint32_t rest = 0; rest < kKeyChecksums; ++rest) {
      states[(rest + weight) % kKeyChecksums].edges.push_back({label, rest});
    }
  }
  return pool.add_graph(states);
}

constexpr std::string_view kOpenItems =
    "the items are not from a list of up to 64 strings or numbers";
static_assert(kMaxUnordered == 64);

class SchemaWriter {
 public:
  SchemaWriter(const Syntax& syntax, Rules& rules)
      : syntax_(syntax),
        rules_(rules),
        pool_(rules.expressions()),
        formula_(pool_.budget()),
        scalars_{scalar_evaluator(Quoting::raw), scalar_evaluator(Quoting::double_quotes),
                 scalar_evaluator(Quoting::single_quotes),
                 scalar_evaluator(Quoting::multiline_double_quotes)},
        algebra_(formula_, scalars(Quoting::double_quotes)),
        invited_keys_(formula_, algebra_),
        objects_(formula_, {algebra_, pool_.budget()}),
        arrays_(formula_, {algebra_, pool_.budget()}),
        gap_(pool_.repeat(pool_.bytes(kWhitespaceBytes), 0, syntax.options.max_whitespace)),
        comma_(rules.lexeme(pool_.concat(gap_, pool_.literal(",", gap_)))),
        colon_(rules.lexeme(pool_.concat(gap_, pool_.literal(":", gap_)))),
        braces_(make_brackets("{", "}")),
        brackets_(make_brackets("[", "]")) {}

  NodeId write(const Json& schema) {
    const Term root = read_formula(schema, {}, formula_).root;
    const NodeId node = syntax_.members ? objects(root, Frame::layout) : value(root);
    define_values();
    return node;
  }

  /// `grammar` is that of the rules. This finishes it.
  void try_out(const Json& schema, const UncheckedLists& unchecked, bool objects_only,
               Grammar& grammar, SchemaTrial& trial) {
    trial_ = &trial;
    const SchemaReading reading = read_formula(schema, unchecked, formula_);
    grammar.root = objects_only ? objects(reading.root, Frame::braces) : value(reading.root);
    define_values();
    for (const auto& [subschema, term] : reading.strings) {
      const Term strings = formula_.all(formula_.types(kStringType), term);
      if (algebra_.impossible(strings)) trial.empty.push_back(subschema);
    }
    trial.satisfiable = prune(grammar);
    for (const auto& [subschema, term] : reading.members) {
      const auto written = values_.find(term);
      if (term == kFalse ||
          (written != values_.end() && rules_[written->second].children.empty())) {
        trial.empty.push_back(subschema);
      }
    }
  }

 private:
  void define_values() {
    while (!pending_.empty()) {
      const auto [term, declared] = pending_.back();
      pending_.pop_back();
      define_value(term, declared);
    }
  }

  /// Whether an object is written in braces or in the syntax's member layout.
  enum class Frame : std::uint8_t { braces, layout };

  struct Brackets {
    NodeId open, close, close_empty;
  };

  /// Whether the member layout holds at every depth, and for arrays too.
  bool nests() const { return syntax_.members && !syntax_.members->array_item.empty(); }

  ScalarEvaluator scalar_evaluator(Quoting quoting) {
    return {formula_,
            {rules_.speller(quoting), rules_.automaton(), syntax_.options.max_digits > 0}};
  }

  ScalarEvaluator& scalars(Quoting quoting) { return scalars_[static_cast<std::size_t>(quoting)]; }

  Brackets make_brackets(std::string_view open, std::string_view close) {
    return {rules_.lexeme(pool_.literal(open, gap_)),
            rules_.lexeme(pool_.concat(gap_, pool_.literal(close))), rules_.literal(close)};
  }

  NodeId enclose(const Brackets& brackets, NodeId filled, bool may_be_empty) {
    return rules_.sequence(
        {brackets.open, rules_.choice({rules_.sequence({filled, brackets.close}),
                                       may_be_empty ? brackets.close_empty : kNever})});
  }

  // Defined later, so that neither recursion in the schema nor its depth makes this code recurse.
  NodeId value(Term term) {
    if (term == kFalse) return kNever;
    const auto [known, added] = values_.emplace(term, kNever);
    if (added) {
      known->second = rules_.declare();
      pending_.emplace_back(term, known->second);
    }
    return known->second;
  }

  void define_value(Term term, NodeId declared) {
    const Scalars& allowed = scalars(Quoting::double_quotes)(term);
    std::vector<NodeId> options{words(allowed.types), rules_.lexeme(numbers(allowed))};
    if (allowed.strings != kNothing) options.push_back(string(term));
    const Frame frame = nests() ? Frame::layout : Frame::braces;
    if ((allowed.types & kObjectType) != 0) options.push_back(objects(term, frame));
    if ((allowed.types & kArrayType) != 0) {
      for (const ArrayShape& shape : arrays_(term)) options.push_back(array(shape));
    }
    rules_.define(declared, rules_.choice(std::move(options)));
  }

  Expr numbers(const Scalars& allowed) {
    const auto limit = static_cast<std::uint32_t>(syntax_.options.max_digits);
    if (allowed.numbers == kNothing) return kNothing;
    if (limit == 0) return allowed.numbers == kAnything ? any_number(pool_) : allowed.numbers;
    const Digits most = allowed.needed.at_least({limit, limit});
    const auto [known, added] =
        short_numbers_.try_emplace({allowed.numbers, most.whole, most.fraction});
    if (added) known->second = short_numbers(pool_, rules_.automaton(), allowed.numbers, most);
    return known->second;
  }

  NodeId words(TypeMask types) {
    struct Word {
      TypeMask type;
      std::string_view json, python;
    };
    std::vector<Expr> options;
    for (const Word word : {Word{kNullType, "null", "None"}, Word{kTrueType, "true", "True"},
                            Word{kFalseType, "false", "False"}}) {
      if ((types & word.type) == 0) continue;
      options.push_back(pool_.literal(word.json));
      if (syntax_.python) options.push_back(pool_.literal(word.python));
    }
    return rules_.lexeme(pool_.either(options));
  }

  // Strings.

  Expr content(Term term, Quoting quoting) {
    const Scalars& allowed = scalars(quoting)(term);
    if (allowed.strings == kAnything) return pool_.star(rules_.speller(quoting).free_char());
    return scalars(quoting).domain().short_strings(allowed, syntax_.options.max_digits);
  }

  NodeId raw_string(Expr text) {
    const Expr permitted = rules_.speller(Quoting::raw).text_without(syntax_.raw_excludes);
    return rules_.lexeme(pool_.both({text, permitted}));
  }

  /// The texts that are strings of `term` once a reader has taken the padding off.
  Expr padded_content(Term term, const Syntax::Raw& raw) {
    Expr text = content(term, Quoting::raw);
    if (scalars(Quoting::raw)(term).strings == kAnything) return text;
    const auto pad = [&](Expr padded, Expr seems_padded) {
      text = pool_.either({padded, pool_.both({text, pool_.complement(seems_padded)})});
    };
    const Expr any_bytes = pool_.star(pool_.bytes(~ByteSet{}));
    if (const Expr suffix = pool_.literal(raw.suffix); suffix != kEmpty) {
      pad(pool_.concat(text, suffix), pool_.concat(any_bytes, suffix));
    }
    if (!raw.prefix.empty()) {
      pad(pool_.literal(raw.prefix, text), pool_.literal(raw.prefix, kAnything));
    }
    return text;
  }

  /// A string of a member layout, which has no quotes.
  NodeId unquoted(Term term, const Syntax::Raw& raw) {
    constexpr std::string_view kCdataStart = "<![CDATA[", kCdataEnd = "]]>";
    // `text` is for the strings of a schema, and `before` and `after` for those of a grammar.
    const auto between = [&](std::string_view before, std::string_view after, Expr text,
                             const std::vector<std::string>& excludes) {
      const Expr permitted = rules_.speller(Quoting::raw).text_without(excludes);
      if (!syntax_.strings) return rules_.lexeme(pool_.both({text, permitted}));
      return rules_.sequence({rules_.literal(before), syntax_.strings(Quoting::raw, permitted),
                              rules_.literal(after)});
    };
    std::vector<std::string> excludes = syntax_.raw_excludes;
    if (raw.cdata) excludes.emplace_back(kCdataStart);
    const NodeId plain = between(raw.prefix, raw.suffix, padded_content(term, raw), excludes);
    if (!raw.cdata) return plain;
    const NodeId inside = between("", "", content(term, Quoting::raw), {std::string(kCdataEnd)});
    return rules_.choice(
        {plain, rules_.sequence({rules_.literal(kCdataStart), inside, rules_.literal(kCdataEnd)})});
  }

  Quoting double_quoting() const {
    return syntax_.multiline ? Quoting::multiline_double_quotes : Quoting::double_quotes;
  }

  /// `inside(quoting)` gives the expression between the quotes.
  template <class Inside>
  NodeId quoted(Inside&& inside) {
    const auto between = [&](std::string_view quote, Quoting quoting) {
      return rules_.lexeme(
          pool_.literal(quote, pool_.concat(inside(quoting), pool_.literal(quote))));
    };
    const NodeId usual = between("\"", double_quoting());
    return syntax_.python ? rules_.choice({usual, between("'", Quoting::single_quotes)}) : usual;
  }

  NodeId delimited(Expr text) {
    const NodeId delimiter = syntax_.string_delimiter.value_or(kNever);
    return rules_.sequence({delimiter, raw_string(text), delimiter});
  }

  /// The content that Syntax::strings gives, between two marks.
  NodeId given_string(NodeId before, Quoting quoting, NodeId after) {
    const bool excludes = quoting == Quoting::raw && !syntax_.raw_excludes.empty();
    const Expr permitted =
        excludes ? rules_.speller(quoting).text_without(syntax_.raw_excludes) : kAnything;
    return rules_.sequence({before, syntax_.strings(quoting, permitted), after});
  }

  NodeId given_string() {
    if (const auto mark = syntax_.string_delimiter) return given_string(*mark, Quoting::raw, *mark);
    const auto between = [&](std::string_view quote, Quoting quoting) {
      return given_string(rules_.literal(quote), quoting, rules_.literal(quote));
    };
    const NodeId usual = between("\"", double_quoting());
    return syntax_.python ? rules_.choice({usual, between("'", Quoting::single_quotes)}) : usual;
  }

  NodeId string(Term term) {
    if (syntax_.strings) return given_string();
    if (syntax_.string_delimiter) return delimited(content(term, Quoting::raw));
    return quoted([&](Quoting quoting) { return content(term, quoting); });
  }

  // Objects.

  bool bare_keys(Frame frame) const { return frame == Frame::layout || syntax_.bare_keys; }

  NodeId named_key(std::string_view name, Frame frame) {
    if (bare_keys(frame)) return rules_.literal(name);
    return quoted(
        [&](Quoting quoting) { return pool_.literal(rules_.speller(quoting).usual(name)); });
  }

  /// Its bytes are also in `filter`.
  NodeId other_key(Term keys, Frame frame, Expr filter) {
    if (!bare_keys(frame)) {
      return quoted([&](Quoting quoting) { return pool_.both({content(keys, quoting), filter}); });
    }
    constexpr ByteSet kWordBytes =
        kDigitBytes | ByteSet::range('a', 'z') | ByteSet::range('A', 'Z') | ByteSet::of("_-");
    const Expr word = pool_.repeat(pool_.bytes(kWordBytes), 1, kUnbounded);
    return rules_.lexeme(pool_.both({content(keys, Quoting::raw), word, filter}));
  }

  /// A member of the layout, given what follows its name.
  NodeId named(NodeId key, NodeId rest) {
    const Syntax::Members& layout = syntax_.members.value();
    if (!layout.after_name_again) return rules_.sequence({layout.before_name, key, rest});
    return rules_.sequence({layout.before_name, key, rest, key, *layout.after_name_again});
  }

  NodeId member(NodeId key, Term term, Frame frame) {
    if (frame == Frame::braces || !syntax_.members)
      return rules_.sequence({key, colon_, value(term)});
    const Syntax::Members& layout = *syntax_.members;
    NodeId raw = kNever;
    if (layout.raw) {
      raw = rules_.sequence({layout.raw->before, unquoted(term, *layout.raw), layout.raw->after});
      term = formula_.all(term, negated(formula_.types(kStringType)));
    }
    const NodeId written = rules_.sequence({layout.before_value, value(term), layout.after_value});
    return named(key, rules_.choice({raw, written}));
  }

  /// The keys other than its properties that an object is offered.
  Term offered_keys(const ObjectShape& shape) {
    if (!syntax_.options.additional_properties) return invited_keys_.of(shape);
    const bool closed = syntax_.closed && shape.rules.empty() &&
                        std::ranges::any_of(shape.properties, &Property::declared);
    return closed ? kFalse : kTrue;
  }

  NodeId other_member(const ObjectShape& shape, KeyRule within, Frame frame) {
    if (within.keys == kFalse) return kNever;
    return member_of_classes(algebra_.other_members(shape, within), frame, kAnything);
  }

  NodeId member_of_classes(const std::vector<KeyRule>& classes, Frame frame, Expr filter) {
    std::vector<NodeId> options;
    options.reserve(classes.size());
    for (const auto& [keys, term] : classes) {
      options.push_back(member(other_key(keys, frame, filter), term, frame));
    }
    return rules_.choice(std::move(options));
  }

  std::vector<Member> named_members(const ObjectShape& shape, Frame frame) {
    std::vector<Member> list;
    list.reserve(shape.properties.size());
    for (const Property& property : shape.properties) {
      list.push_back(
          {member(named_key(property.name, frame), property.value, frame), property.required});
    }
    return list;
  }

  /// The members of an object whose minimum needs two or more keys that are not its properties.
  /// After the properties come keys with enough different checksums, and then any others.
  NodeId members_with_distinct_keys(const ObjectShape& shape, Frame frame) {
    const Term offered = offered_keys(shape);
    const NodeId extra = other_member(shape, {offered, kTrue}, frame);
    const bool must_invent = extra == kNever && !syntax_.options.additional_properties;
    const std::vector<KeyRule> classes =
        algebra_.other_members(shape, {must_invent ? kTrue : offered, kTrue});
    if (member_of_classes(classes, frame, kAnything) == kNever) return kNever;

    const bool is_open = shape.max == kUnbounded;
    const std::uint32_t checksums = key_checksums(pool_);
    std::vector<Member> keys;
    for (std::uint32_t sum = 0; sum < kKeyChecksums; ++sum) {
      const NodeId node = member_of_classes(classes, frame, pool_.graph(checksums, sum));
      if (node != kNever) keys.push_back({.node = node, .recurs = is_open});
    }
    const std::size_t most = std::min<std::size_t>(kMaxDistinctKeys, keys.size());
    if (shape.min > shape.properties.size() + most) {
      refuse_keyword("minProperties",
                     "it needs more keys that the schema leaves open than can be told apart");
    }

    const NodeId between = separator(frame);
    const auto exactly = [&](std::uint32_t count, std::vector<Member> list, bool any_order) {
      return rules_.add({.kind = NodeKind::members,
                         .any_order = any_order,
                         .min = count,
                         .max = count,
                         .children = {between},
                         .members = std::move(list)});
    };
    const std::vector<Member> named = named_members(shape, frame);
    const NodeId no_named = std::ranges::any_of(named, &Member::required) ? kNever : kNoText;
    std::vector<NodeId> options;
    for (std::uint32_t count = 0; count <= named.size(); ++count) {
      if (shape.min - count > most) continue;
      const NodeId head =
          count == 0 ? no_named : rules_.sequence({exactly(count, named, false), between});
      options.push_back(rules_.sequence({head, exactly(shape.min - count, keys, true)}));
    }
    const NodeId tail = rules_.repeat(rules_.sequence({between, extra}), 0,
                                      is_open ? kUnbounded : shape.max - shape.min);
    return rules_.sequence({rules_.choice(std::move(options)), tail});
  }

  NodeId separator(Frame frame) const {
    return frame == Frame::layout && syntax_.members ? syntax_.members->separator : comma_;
  }

  std::vector<Member> members(const ObjectShape& shape, Frame frame) {
    std::vector<Member> list = named_members(shape, frame);
    // Two keys that no schema names could be equal, and then only the last would count. So such
    // keys add one to a minimum however many there are, and a witness comes last.
    const Term offered = offered_keys(shape);
    if (shape.witnesses.empty() || shape.min <= 1) {
      Member others{.node = other_member(shape, {offered, kTrue}, frame), .repeats = true};
      if (others.node == kNever && !syntax_.options.additional_properties &&
          invited_keys_.lacks_members(shape)) {
        others = {.node = other_member(shape, {kTrue, kTrue}, frame)};  // Just the one it needs.
      }
      if (others.node != kNever || offered != kFalse) list.push_back(others);
    }
    if (!shape.witnesses.empty()) list.push_back({witness_member(shape, frame), true});
    return list;
  }

  /// One member that satisfies all the witnesses.
  NodeId witness_member(const ObjectShape& shape, Frame frame) {
    KeyRule all{kTrue, kTrue};
    for (const auto& [keys, term] : shape.witnesses) {
      all = {formula_.all(all.keys, keys), formula_.all(all.value, term)};
    }
    const Term offered = formula_.all(all.keys, offered_keys(shape));
    const NodeId usual = other_member(shape, {offered, all.value}, frame);
    return usual != kNever ? usual : other_member(shape, all, frame);
  }

  NodeId object(const ObjectShape& shape, Frame frame) {
    if (shape.min > shape.max) return kNever;
    if (shape.min > shape.properties.size() + 1) {
      // A witness may repeat an earlier key, so it does not count towards the minimum.
      if (!shape.witnesses.empty() && shape.max != kUnbounded) return kNever;
      NodeId filled = members_with_distinct_keys(shape, frame);
      if (!shape.witnesses.empty()) {
        filled = rules_.sequence({filled, separator(frame), witness_member(shape, frame)});
      }
      return frame == Frame::braces ? enclose(braces_, filled, false) : filled;
    }
    Node node{.kind = NodeKind::members,
              .min = std::max(shape.min, 1U),
              .max = shape.max,
              .children = {separator(frame)},
              .members = members(shape, frame)};
    node.any_order = syntax_.any_order && node.members.size() <= kMaxUnordered && shape.min <= 1 &&
                     shape.max == kUnbounded && shape.witnesses.empty();
    const bool may_be_empty =
        shape.min == 0 && std::ranges::none_of(node.members, &Member::required);
    const NodeId filled = rules_.add(std::move(node));
    if (frame == Frame::braces) return enclose(braces_, filled, may_be_empty);
    return may_be_empty ? rules_.optional(filled) : filled;
  }

  NodeId objects(Term term, Frame frame) {
    std::vector<ObjectShape> shapes;
    for (const ObjectShape& shape : objects_(term)) {
      std::ranges::move(algebra_.place_witnesses(shape), std::back_inserter(shapes));
    }
    if (!syntax_.options.additional_properties) invited_keys_.drop_uninvited(shapes);
    std::vector<NodeId> options;
    options.reserve(shapes.size());
    for (const ObjectShape& shape : shapes) options.push_back(object(shape, frame));
    return rules_.choice(std::move(options));
  }

  // Arrays.

  NodeId array(const ArrayShape& shape) {
    const NodeId filled = shape.unique && shape.max > 1 ? distinct_items(shape)
                          : shape.witnesses.empty()     ? items(shape)
                                                        : items_with_witnesses(shape);
    const bool may_be_empty =
        shape.min == 0 && std::ranges::none_of(shape.witnesses, &ItemWitness::min);
    if (!nests()) return enclose(brackets_, filled, may_be_empty);
    return may_be_empty ? rules_.optional(filled) : filled;
  }

  NodeId item(Term term, std::size_t index) {
    const NodeId one = nests() ? member(item_name(), term, Frame::layout) : value(term);
    return index == 0 ? one : rules_.sequence({item_separator(), one});
  }

  NodeId item_name() { return rules_.literal(syntax_.members.value().array_item); }
  NodeId item_separator() const { return nests() ? syntax_.members.value().separator : comma_; }

  NodeId items(const ArrayShape& shape) {
    if (shape.max == 0 || shape.min > shape.max) return kNever;
    const auto listed =
        static_cast<std::uint32_t>(std::clamp<std::size_t>(shape.prefix.size(), 1, shape.max));
    NodeId tail = rules_.repeat(item(shape.rest, listed), std::max(shape.min, listed) - listed,
                                shape.max == kUnbounded ? kUnbounded : shape.max - listed);
    for (std::uint32_t index = listed; index-- > 0;) {
      tail = rules_.sequence({item(shape.item(index), index), tail});
      if (index > 0 && index >= shape.min) tail = rules_.optional(tail);
    }
    return tail;
  }

  NodeId items_with_witnesses(const ArrayShape& shape) {
    std::size_t last = std::max<std::size_t>({1, shape.prefix.size(), shape.min});
    for (const ItemWitness& witness : shape.witnesses)
      last = std::max<std::size_t>(last, witness.from);
    if (shape.max != kUnbounded) last = shape.max;
    // The counts of the witnesses are the digits of one number, of which there are `tallies`.
    std::size_t tallies = 1;
    for (const ItemWitness& witness : shape.witnesses) {
      tallies = std::min(tallies * (highest_count(witness) + 1), kMaxItemRules + 1);
    }
    if (shape.witnesses.size() > kMaxItemWitnesses || (last + 1) * tallies > kMaxItemRules) {
      refuse_keyword("contains", "it, or a negated 'items', meets large counts or too many others");
    }
    // [index * tallies + tally] what follows so many items, with those counts.
    std::vector<NodeId> states((last + 1) * tallies);
    std::ranges::generate(states, [&] { return rules_.declare(); });
    for (std::size_t state = 0; state < states.size(); ++state) {
      const std::size_t index = state / tallies;
      const std::size_t tally = state % tallies;
      bool complete = index > 0 && index >= shape.min;
      // The ways on: the next item's condition, and the tally after it.
      std::vector<std::pair<Term, std::size_t>> ways{{shape.item(index), tally}};
      std::size_t unit = 1;
      for (const ItemWitness& witness : shape.witnesses) {
        const std::size_t count = tally / unit % (highest_count(witness) + 1);
        complete = complete && count >= witness.min;
        const Term counted = index >= witness.from ? witness.value : kFalse;
        for (std::size_t way = 0, known = ways.size(); way < known; ++way) {
          const auto [term, next] = ways[way];
          if (count < highest_count(witness))
            ways.emplace_back(formula_.all(term, counted), next + unit);
          if (witness.max != kUnbounded) ways[way].first = formula_.all(term, negated(counted));
        }
        unit *= highest_count(witness) + 1;
      }
      std::vector<NodeId> options{complete ? kNoText : kNever};
      for (const auto& [term, next] : ways) {
        if (index >= shape.max) break;
        const NodeId rest = states[std::min(index + 1, last) * tallies + next];
        options.push_back(rules_.sequence({item(term, index), rest}));
      }
      rules_.define(states[state], rules_.choice(std::move(options)));
    }
    return states.front();
  }

  /// Past it, a witness's items are either refused or no longer counted.
  static std::size_t highest_count(const ItemWitness& witness) {
    return witness.max != kUnbounded ? witness.max : witness.min;
  }

  /// One node for each value of `term`, if those are few and all scalars.
  std::optional<std::vector<Member>> listed_scalars(Term term) {
    constexpr std::uint32_t kLongestNumber = 400;  // Any double, written out.
    const Scalars& allowed = scalars(Quoting::raw)(term);
    if ((allowed.types & (kArrayType | kObjectType)) != 0) return std::nullopt;
    const Expr brief = pool_.repeat(pool_.bytes(~ByteSet{}), 1, kLongestNumber);
    const auto texts = rules_.automaton().strings(allowed.strings, kMaxUnordered);
    const auto numbers =
        rules_.automaton().strings(pool_.both({allowed.numbers, brief}), 2 * kMaxUnordered);
    if (!texts || !numbers) return std::nullopt;

    std::vector<Member> list;
    for (const std::string& text : *texts) {
      const auto spelled = [&](Quoting quoting) {
        return pool_.literal(rules_.speller(quoting).usual(text));
      };
      list.push_back({nests()                    ? raw_string(pool_.literal(text))
                      : syntax_.string_delimiter ? delimited(pool_.literal(text))
                                                 : quoted(spelled)});
    }
    std::map<double, std::vector<Expr>> spellings;  // 1 and 1.0 are one value.
    for (const std::string& text : *numbers) {
      spellings[parse_real(text).value_or(0)].push_back(pool_.literal(text));
    }
    for (const auto& entry : spellings) list.push_back({rules_.lexeme(pool_.either(entry.second))});
    for (const TypeMask type : {kNullType, kTrueType, kFalseType}) {
      if ((allowed.types & type) != 0) list.push_back({words(type)});
    }
    if (list.size() > kMaxUnordered) return std::nullopt;
    for (std::size_t i = 0; nests() && i < list.size(); ++i) {
      const Syntax::Members& layout = syntax_.members.value();
      list[i].node = named(
          item_name(), rules_.sequence({layout.before_value, list[i].node, layout.after_value}));
    }
    return list;
  }

  NodeId distinct_items(const ArrayShape& shape) {
    auto list =
        shape.prefix.empty() && shape.witnesses.empty() ? listed_scalars(shape.rest) : std::nullopt;
    if (!list) {
      if (trial_ == nullptr) refuse_keyword("uniqueItems", kOpenItems);
      trial_->not_unique.push_back(shape.unique_origin.schema);  // A trial finds them all at once.
      return shape.witnesses.empty() ? items(shape) : items_with_witnesses(shape);
    }
    return rules_.add({.kind = NodeKind::members,
                       .any_order = true,
                       .min = std::max(shape.min, 1U),
                       .max = shape.max,
                       .children = {item_separator()},
                       .members = std::move(*list)});
  }

  const Syntax& syntax_;
  Rules& rules_;
  Expressions& pool_;
  Formula formula_;
  std::array<ScalarEvaluator, 4> scalars_;  // By Quoting.
  ShapeAlgebra algebra_;
  InvitedKeys invited_keys_;
  Evaluator<ContainerDomain<ObjectShape>> objects_;
  Evaluator<ContainerDomain<ArrayShape>> arrays_;
  Expr gap_;
  NodeId comma_, colon_;
  Brackets braces_, brackets_;
  std::unordered_map<Term, NodeId> values_;
  std::map<std::array<std::uint32_t, 3>, Expr> short_numbers_;  // By the numbers and their Digits.
  std::vector<std::pair<Term, NodeId>> pending_;
  SchemaTrial* trial_ = nullptr;
};

}  // namespace

NodeId add_schema(const Json& schema, const Syntax& syntax, Rules& rules) {
  const auto check = [](std::string_view name, int value, int most) {
    if (value >= 0 && value <= most) return;
    fail(ErrorKind::invalid_argument, "{} is {}; expected 0 to {}", name, value, most);
  };
  check("json_max_whitespace", syntax.options.max_whitespace, kMaxWhitespace);
  check("json_max_digits", syntax.options.max_digits, kMaxDigits);
  return SchemaWriter(syntax, rules).write(schema);
}

SchemaTrial try_schema(const Json& schema, const UncheckedLists& unchecked, bool objects_only) {
  SchemaTrial trial;
  Grammar grammar;
  try {
    Rules rules(grammar);
    SchemaWriter({}, rules).try_out(schema, unchecked, objects_only, grammar, trial);
    if (!trial.not_unique.empty()) refuse_keyword("uniqueItems", kOpenItems);
  } catch (const Error& error) {
    trial.error = error;
  }
  const Budget& budget = grammar.expressions.budget();
  trial.load = std::max(budget.steps(), budget.bytes() * kMaxWorkSteps / kMaxWorkBytes);
  return trial;
}

}  // namespace lockstep::grammar
