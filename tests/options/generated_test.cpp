// Makes the reference pages and Python's types from the tables, and holds the committed files to
// them. The build target `generate` runs these tests so that they rewrite the files.
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "options/tables.h"
#include "os/file.h"
#include "support/files.h"

namespace lockstep::options {
namespace {

constexpr std::string_view kOrigin =
    "Generated from the tables in src/options. To refresh it, build the target `generate`.";

void expect_current(const std::string& path, const std::string& text) {
  const auto file = testing::fixture("../../" + path);
  if (std::getenv("LOCKSTEP_GENERATE") != nullptr) std::ofstream(file, std::ios::binary) << text;
  EXPECT_TRUE(read_file(file, 1 << 20) == text) << path << " is stale; build the target `generate`";
}

std::string code_list(std::string_view names) {
  return words(names).empty() ? "" : fmt::format("`{}`", fmt::join(words(names), "`, `"));
}

template <class Struct>
std::string reference_row(const Row<Struct>& row, bool marks_effect) {
  const Struct defaults;
  const ConstValue value = row.field.view(defaults);
  std::string help(row.help);
  if (!row.aliases.empty()) help += fmt::format(" Also {}.", code_list(row.aliases));
  if (!row.model_key.empty()) help += fmt::format(" Model key `{}`.", row.model_key);
  if (marks_effect && row.effect != Effect::speed) help += " **Decides results.**";
  const Json initial = row.is_shorthand ? Json() : row.write(defaults);
  std::string shown = dump_json(initial);
  if (row.name == "samplers") shown = fmt::to_string(fmt::join(words(shown, "[],\""), "; "));
  if (std::holds_alternative<const std::uint64_t*>(value)) {
    shown = fmt::format("{} MiB", initial.get<std::uint64_t>() / kMiB);
  }
  return fmt::format("| `{}` | {} | {} | {} | {} |\n", row.name,
                     code_list(fmt::format("{} {}", row.flags, row.file_flags)),
                     expected_value(row, value), initial.is_null() ? "" : "`" + shown + "`", help);
}

/// One table for each group, under headings of this depth, or else one table in all.
template <class Struct>
std::string reference(std::string_view heading, bool marks_effect = false) {
  std::vector<std::string_view> groups;
  for (const Option& row : table<Struct>()) {
    if (std::ranges::count(groups, row.group) == 0) groups.push_back(row.group);
  }
  std::stable_partition(groups.begin(), groups.end(), [](auto name) { return name == "Model"; });
  std::string page;
  for (const std::string_view group : groups) {
    if (!heading.empty()) page += fmt::format("\n{} {}\n", heading, group);
    if (!heading.empty() || page.empty()) {
      page += "\n| Field | Flags | Value | Default | Meaning |\n| --- | --- | --- | --- | --- |\n";
    }
    for (const auto& row : table<Struct>().only({group})) page += reference_row(row, marks_effect);
  }
  return page;
}

TEST(Generated, ThePageOfRequestParameters) {
  expect_current("docs/parameters.md",
                 fmt::format(R"(# Request parameters

<!-- {} -->

Each parameter is a JSON field, a member of `lockstep::Params` (with `_` for `.`), and mostly a flag too. A request wins over flags, flags over the model's `general.sampling.*` keys, and those over the defaults below. A field's own name wins over its aliases, `null` counts as absent, and an unknown field is ignored with a warning. A list of strings may be given as one string, and each use of its flag adds one. [sampling.md](sampling.md) explains how the settings work together.
{}
## Chat

A request with `messages` has these too, as members of `lockstep::ChatOptions`. [chat.md](chat.md) and [tools.md](tools.md) explain them.
{})",
                             kOrigin, reference<Params>("##"), reference<ChatOptions>("")));
}

TEST(Generated, ThePageOfOptions) {
  std::string page = fmt::format(R"(# Options

<!-- {} -->

A field has the same name in C++, in the C ABI's JSON and in Python. Sizes are bytes there, and MiB in a flag. An unknown option is an error. [Request parameters](parameters.md) has what a single request may set.

## Loading a model

These are `lockstep::EngineOptions`. On the native runner, only those that are marked can change a token.
)",
                                 kOrigin);
  page += reference<EngineOptions>("###", true);
  page += "\n## Loading an embedder\n\nThese are `lockstep::EmbedderOptions`.\n";
  page += reference<EmbedderOptions>("", true);
  page +=
      "\n## Embedding\n\nThe routes call `normalize` by llama-server's name, `embd_normalize`.\n";
  page += reference<EmbedOptions>("");
  page += "\n## Reranking\n" + reference<RerankOptions>("");
  page += "\n## Converting a model\n" + reference<ConvertOptions>("");
  page += "\n## Downloading a model\n" + reference<PullOptions>("");
  page += "\n## A service\n\nThese are for `serve` and for `lockstep_service_create()`.\n";
  page += reference<ServiceOptions>("");
  page += "\n## The HTTP server\n\nThese are flags of `serve` only.\n" + reference<HttpOptions>("");
  page += "\n## Models on demand\n\nSo are these.\n" + reference<RegistryOptions>("");
  expect_current("docs/options.md", page);
}

struct PythonType {
  const Option& option;

  template <class T>
  std::string operator()(const T*) const {
    if constexpr (std::same_as<T, bool>) return "bool";
    if constexpr (std::integral<T> || std::same_as<T, std::chrono::seconds>) return "int";
    if constexpr (std::same_as<T, float>) return "float";
    if constexpr (std::same_as<T, std::filesystem::path>) return "StrPath";
    if constexpr (std::same_as<T, TextOrTokens>) return "str | Tokens";
    if constexpr (std::same_as<T, Params>) return "Params";
    if constexpr (std::same_as<T, Pooling>) return "Pooling";
    if constexpr (std::same_as<T, ToolChoice>) return "str | Mapping[str, Any]";
    if constexpr (std::same_as<T, Stage> || std::same_as<T, ReasoningFormat>) return "str";
    if constexpr (std::is_enum_v<T>) return literal(option);
    return "Mapping[str, Any]";
  }
  std::string operator()(const std::string*) const {
    if (option.form == TextForm::path) return "StrPath";
    const bool takes_json = option.form == TextForm::json || option.form == TextForm::name_or_json;
    return takes_json ? "str | Mapping[str, Any]" : "str";
  }
  std::string operator()(const std::vector<LogitBias>*) const {
    return "Mapping[Any, float] | Sequence[tuple[int | str, float]]";
  }
  std::string operator()(const std::vector<LoraAdapter>*) const {
    return "StrPath | Sequence[StrPath | Mapping[str, Any]]";
  }
  template <class T>
  std::string operator()(const std::optional<T>*) const {
    return (*this)(static_cast<const T*>(nullptr));
  }
  template <class T>
  std::string operator()(const std::vector<T>*) const {
    return fmt::format("Sequence[{}]", (*this)(static_cast<const T*>(nullptr)));
  }

  static std::string literal(const Option& option) {
    return fmt::format(R"(Literal["{}"])", fmt::join(option.choices, R"(", ")"));
  }
};

/// `elsewhere` are the options that the package passes in another way.
template <class Struct>
std::string typed_dict(std::string_view head, std::string_view page,
                       typename Table<Struct>::Names elsewhere) {
  std::string text =
      fmt::format("\n\nclass {}, total=False):\n    \"\"\"As in docs/{}.\"\"\"\n\n", head, page);
  const Struct defaults;
  for (const auto& row : table<Struct>().without(elsewhere)) {
    std::string name(row.name);
    std::ranges::replace(name, '.', '_');
    text += fmt::format("    {}: {} | None\n", name,
                        std::visit(PythonType{row}, row.field.view(defaults)));
  }
  return text;
}

TEST(Generated, PythonsTypes) {
  std::string text = fmt::format(
      R"("""The keyword arguments of loading and of requests. None is the same as leaving one out.

{}
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._abi import StrPath, Tokens

Pooling = {}
)",
      kOrigin, PythonType::literal(*table<EmbedOptions>().find("pooling")));
  text += typed_dict<Params>("Params(TypedDict", "parameters.md", {"return_tokens"});
  text +=
      "    # OpenAI's names for n_predict and n_choices.\n    max_tokens: int | None\n    n: int | "
      "None\n";
  text += typed_dict<ChatOptions>("ChatParams(Params", "parameters.md", {"tools"});
  text += "    response_format: Mapping[str, Any] | None\n";
  text += typed_dict<EngineOptions>("EngineOptions(TypedDict", "options.md", {"model"});
  text += typed_dict<EmbedderOptions>("EmbedderOptions(TypedDict", "options.md", {"model"});
  expect_current("python/lockstep/_options.py", text);
}

}  // namespace
}  // namespace lockstep::options
