// The public selftest(): the golden checks, and a few of the text side, which rests on Unicode's
// tables, on PCRE2 and on the formatting of numbers and dates.

#include "lockstep/selftest.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/hash.h"
#include "base/typed_errors.h"
#include "golden/check.h"
#include "golden/small_tokenizer.h"
#include "grammar/compiler.h"
#include "jinja/template.h"

namespace lockstep {
namespace {

std::string tokenize_sample_text() {
  tokenizer::Definition definition;
  for (const char* piece : {"[UNK]", "cafe", "¿", "fi", "##ne", "ω", "中", "文", "12"}) {
    definition.vocabulary.add(piece, tokenizer::TokenKind::normal);
  }
  definition.model.type = tokenizer::WordModel::Type::wordpiece;
  definition.model.unknown = 0;
  definition.normalizers = tokenizer::bert_normalizers({});
  definition.normalizers.insert(
      definition.normalizers.begin(),
      {.type = tokenizer::Normalizer::Type::normal_form, .form = text::NormalForm::nfkc});
  definition.pre_tokenizers = tokenizer::bert_pre_tokenizers();
  const tokenizer::Tokenizer vocabulary(std::move(definition));
  std::string spellings;
  for (const Token token : vocabulary.encode("¿CAFÉ\u2003\uFB01NE \u2126中文\u2460\uFF12 x")) {
    spellings.append(vocabulary.spelling(token)).append(" ");
  }
  return spellings;
}

std::string render_sample_template() {
  const jinja::Template source(
      "{% for m in messages %}<{{ m.role | upper }}>{{ m.content | trim | capitalize }}"
      "{% endfor %} {{ tool | tojson }} {{ 0.1 + 0.2 }} {{ strftime_now('%a %d %b %Y') }}");
  const Json context = parse_json(R"({"messages": [{"role": "user", "content": " étÉ\n"}],
                                      "tool": {"max": 1e21, "min": -2.5e-7, "n": 9007199254740993}})",
                                  "the context");
  return source.render(context, {.time = 4'102'444'800}).str();
}

/// The pieces that a schema allows before each token of "12", and after the last.
std::string list_sample_masks() {
  const tokenizer::Tokenizer vocabulary =
      golden::make_tokenizer({.pieces = {"1", "2", "12", "13", "6", "7", "-"}, .bytes = false});
  const auto constraint = grammar::Compiler(vocabulary)
                              .json_schema(R"({"type": "integer", "minimum": 7, "maximum": 12.5})");
  std::string allowed;
  for (Token next = 0; next <= 2; ++next) {
    std::uint64_t mask = 0;
    constraint->fill_mask({&mask, 1});
    for (Token token = 0; token < 64; ++token) {
      if ((mask >> token & 1) != 0) allowed.append(vocabulary.piece(token)).append(" ");
    }
    allowed += "; ";
    if (next < 2) constraint->accept(next);
  }
  return allowed;
}

golden::Check text_check(std::string name, std::string (*compute)(), std::string_view expected) {
  return golden::check_without_kernels(std::move(name), hash_text(expected),
                                       [compute] { return hash_text(compute()); });
}

}  // namespace

bool Selftest::passed() const {
  return std::ranges::all_of(instruction_sets,
                             [](const IsaSelftest& isa) { return isa.failures.empty(); });
}

Selftest selftest() {
  return entry_point([] {
    std::vector<golden::Check> checks = golden::number_checks();
    for (golden::Check& check : golden::model_checks(golden::Reading::varied)) {
      checks.push_back(std::move(check));
    }
    checks.push_back(golden::sampler_check());
    checks.push_back(text_check("normalising and tokenizing", tokenize_sample_text,
                                "¿ cafe fi ##ne ω 中 文 12 [UNK] "));
    checks.push_back(
        text_check("a chat template", render_sample_template,
                   R"(<USER>Été {"max": 1e+21, "min": -2.5e-07, "n": 9007199254740993} )"
                   "0.30000000000000004 Fri 01 Jan 2100"));
    checks.push_back(
        text_check("a grammar's masks", list_sample_masks, "1 12 7 ; 1 2 ; <|end|> ; "));
    return golden::run_checks(checks, kernels::available_kernels());
  });
}

}  // namespace lockstep
