#include "grammar/schema/tool_schemas.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "grammar/schema/loosen.h"

namespace lockstep::grammar {
namespace {

/// For all tools together. A trial spells strings in one way, and a tool format in up to three.
constexpr std::uint64_t kMaxToolsLoad = kMaxWorkSteps / 3;

/// The part of a trial's load that the schemas of one grammar share, such as the rule for a string.
constexpr std::uint64_t kSharedLoad = 16'000;

/// The work on one request's tools, cached or not. Those that come after it are not enforced.
constexpr std::uint64_t kMaxFittingWork = 12 * kMaxWorkSteps;

constexpr std::string_view kAnyObject = R"({"type":"object","additionalProperties":true})";

/// One sentence for each keyword and fate, however often they occur.
std::vector<std::string> summarise(const std::vector<SchemaNote>& notes) {
  constexpr std::size_t kMaxSentences = 16;
  std::map<std::pair<std::string_view, std::string_view>, std::size_t> counts;
  std::vector<const SchemaNote*> firsts;
  for (const SchemaNote& note : notes) {
    if (counts[{note.keyword, note.what}]++ == 0) firsts.push_back(&note);
  }
  std::vector<std::string> sentences;
  for (const SchemaNote* note : std::span(firsts).first(std::min(firsts.size(), kMaxSentences))) {
    const std::size_t others = counts[{note->keyword, note->what}] - 1;
    sentences.push_back(fmt::format("'{}' at #{:.200}{} {}{}{}", note->keyword, note->place,
                                    others > 0 ? fmt::format(" (and at {} more)", others) : "",
                                    note->what, note->why.empty() ? "" : ": ", note->why));
  }
  if (firsts.size() > kMaxSentences) {
    sentences.push_back(fmt::format("{} more keywords are changed", firsts.size() - kMaxSentences));
  }
  return sentences;
}

std::uint64_t load_of_text(std::string_view text) {
  return text.size() * kMaxWorkSteps / kMaxSourceBytes;
}

}  // namespace

/// A ToolSchema whose warnings do not name the tool yet.
struct ToolSchemas::Fitted : ToolSchema {
  std::uint64_t load = 0;  ///< What it adds to a grammar, as in SchemaTrial.
  std::uint64_t work = 0;  ///< What it took to find out.

  static Fitted strict(std::string_view text) {
    const Json schema = parse_json(text, "the schema");
    if (const Json* type = optional_field(schema, "type"); type != nullptr && *type != "object") {
      fail(ErrorKind::invalid_argument, "the schema's 'type' is {:.40}; expected object",
           dump_json(*type));
    }
    const SchemaTrial trial = try_schema(schema, {}, true);
    if (trial.error) throw Error(*trial.error);
    if (!trial.satisfiable) reject_unsatisfiable(schema, true);
    Fitted result = unchanged(text);
    result.set_load(trial.load);
    result.work = trial.load;
    return result;
  }

  /// With a `max_load` of zero, nothing is compiled.
  static Fitted lenient(std::string_view text, std::uint64_t max_load) {
    Fitted result = unchanged(text);
    Json schema = parse_json(text, "the schema");
    std::optional<SchemaTrial> trial;
    const auto try_it = [&] {
      if (max_load <= load_of_text(text)) return;
      trial = try_schema(schema, {}, true);
      result.work += trial->load;
    };
    try_it();
    // What compiles is left as it is, so its prompt is the caller's own text.
    if (!trial || trial->error || !schema.is_object() ||
        schema.value("type", Json("object")) != "object") {
      result.warnings = summarise(repair_parameters(schema));
      if (!result.warnings.empty()) {
        result.shown = result.enforced = dump_json(schema);
        try_it();
      }
    }
    if (!trial || !result.loosen(schema, *trial, max_load)) {
      result.enforced = kAnyObject;
      result.warnings.emplace_back(
          "no keyword is enforced: the schema is too large or too tangled");
    }
    return result;
  }

 private:
  static Fitted unchanged(std::string_view text) {
    Fitted result;
    result.shown = result.enforced = text;
    return result;
  }

  void set_load(std::uint64_t of_trial) {
    load = std::max(of_trial - std::min(of_trial, kSharedLoad), load_of_text(enforced));
  }

  bool loosen(const Json& schema, const SchemaTrial& trial, std::uint64_t max_load) {
    const LoosenedSchema loosened =
        loosen_schema(schema, trial, {.max_load = max_load + kSharedLoad});
    work += loosened.work;
    if (!loosened.schema) return false;
    if (!loosened.notes.empty()) enforced = dump_json(*loosened.schema);
    std::ranges::move(summarise(loosened.notes), std::back_inserter(warnings));
    set_load(loosened.load);
    return true;
  }
};

std::shared_ptr<const ToolSchemas::Fitted> ToolSchemas::fitted(const ToolSource& tool,
                                                               std::uint64_t max_load,
                                                               std::string_view tenant) const {
  if (tool.parameters.empty()) return std::make_shared<const Fitted>();
  std::string key = fmt::format("{} {} {}{}", tool.strict ? 0 : max_load + 1, tenant.size(), tenant,
                                tool.parameters);
  std::unique_lock lock(mutex_);
  if (const auto* known = cache_.find(key)) return *known;
  lock.unlock();
  std::shared_ptr<const Fitted> result;
  try {
    result = std::make_shared<const Fitted>(
        tool.strict ? Fitted::strict(tool.parameters) : Fitted::lenient(tool.parameters, max_load));
  } catch (const Error& error) {
    fail(error.kind(), "the parameters of '{:.300}': {}", tool.name, error.what());
  }
  std::size_t bytes = sizeof(Fitted) + key.size() + result->shown.size() + result->enforced.size();
  for (const std::string& warning : result->warnings) bytes += warning.size();
  lock.lock();
  cache_.add(std::move(key), result, bytes);
  return result;
}

std::vector<ToolSchema> ToolSchemas::fit(std::span<const ToolSource> tools,
                                         std::string_view tenant) const {
  std::vector<std::shared_ptr<const Fitted>> results(tools.size());
  std::uint64_t work = 0;
  const auto fit_one = [&](std::size_t index, std::uint64_t max_load) {
    const ToolSource& tool = tools[index];
    if (tool.strict && work > kMaxFittingWork) {
      fail(ErrorKind::limit_exceeded, "the tools up to '{:.300}' are too large to compile",
           tool.name);
    }
    results[index] = fitted(tool, work > kMaxFittingWork ? 0 : max_load, tenant);
    work += results[index]->work;
  };
  for (std::size_t i = 0; i < tools.size(); ++i) fit_one(i, kMaxToolsLoad);

  // If they are too large together, the largest are cut down to one level.
  const auto total_at = [&](std::uint64_t level) {
    std::uint64_t total = 0;
    for (std::size_t i = 0; i < tools.size(); ++i) {
      total += tools[i].strict ? results[i]->load : std::min(results[i]->load, level);
    }
    return total;
  };
  std::uint64_t level = kMaxToolsLoad;
  while (level > 0 && total_at(level) > kMaxToolsLoad) level /= 2;

  std::vector<ToolSchema> schemas;
  for (std::size_t i = 0; i < tools.size(); ++i) {
    if (!tools[i].strict && results[i]->load > level) fit_one(i, level);
    schemas.push_back({results[i]->shown, results[i]->enforced});
    for (const std::string& warning : results[i]->warnings) {
      schemas.back().warnings.push_back(
          fmt::format("in the parameters of '{:.300}', {}", tools[i].name, warning));
    }
  }
  return schemas;
}

}  // namespace lockstep::grammar
