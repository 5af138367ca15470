#include "protocol/ollama/models.h"

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "chat/prompt/formatter.h"
#include "options/tables.h"

namespace lockstep::protocol {
namespace {

/// Such as "134.52M" or "1.7B".
std::string ollama_parameter_size(std::uint64_t parameters) {
  const auto count = static_cast<double>(parameters);
  if (count >= 1e9) return fmt::format("{:.1f}B", count / 1e9);
  return count >= 1e6 ? fmt::format("{:.2f}M", count / 1e6) : fmt::format("{:.0f}K", count / 1e3);
}

/// Lines of a name and a value, as in a Modelfile: the context size, and the defaults that the
/// model or the server has set.
std::string ollama_parameter_lines(int context_length, const Params& defaults) {
  std::string lines = fmt::format("{:30} {}", "num_ctx", context_length);
  for (const auto& row : options::table<Params>()) {
    if (!row.is_set(defaults)) continue;
    const Json value = row.write(defaults);
    if (!value.is_number() && row.name != "stop") continue;
    for (const Json& item : value) {  // A number is its own one item.
      lines +=
          fmt::format("\n{:30} {}", row.name == "n_predict" ? "num_predict" : row.name,
                      item.is_number_float() ? fmt::to_string(item.get<float>()) : dump_json(item));
    }
  }
  return lines;
}

/// Adds `template`, and what a chat with it can do. One that does not parse can do nothing.
void describe_ollama_chat(const ServedModel& model, const EngineOptions& loaded, Json& shown) try {
  const chat::Formatter formatter(model.tokenizer.implementation(), loaded.chat_template);
  shown["template"] = formatter.source();
  shown["capabilities"].push_back("tools");  // A template without any gets the generic format.
  if (formatter.thinks()) shown["capabilities"].push_back("thinking");
} catch (const Error& error) {
  if (error.kind() == ErrorKind::out_of_memory) throw;
  notify(LogLevel::warning, "{} cannot chat: {}", model.name, error.what());
}

}  // namespace

Json ollama_details(const ModelFacts& facts) {
  std::error_code absent;
  return {{"parent_model", ""},
          {"format", std::filesystem::is_directory(facts.path, absent) ? "safetensors" : "gguf"},
          {"family", facts.architecture},
          {"families", Json::array({facts.architecture})},
          {"parameter_size", ollama_parameter_size(facts.parameters)},
          {"quantization_level", facts.quant},
          {"context_length", facts.trained_context},
          {"embedding_length", facts.width}};
}

Json ollama_show_json(const ServedModel& model, const EngineOptions& options) {
  const ModelFacts& facts = model.facts;
  Json info = {{"general.architecture", facts.architecture},
               {"general.parameter_count", facts.parameters}};
  info[facts.architecture + ".context_length"] = facts.trained_context;
  info[facts.architecture + ".embedding_length"] = facts.width;
  info[facts.architecture + ".block_count"] = facts.layers;
  info[facts.architecture + ".vocab_size"] = facts.vocabulary_size;

  const bool generates = model.task == "generate";
  const Params defaults = generates ? options.defaults : Params();
  Json shown = {{"modelfile", fmt::format("FROM {}\n", facts.name)},
                {"parameters", ollama_parameter_lines(model.context_length, defaults)},
                {"template", ""},
                {"details", ollama_details(facts)},
                {"model_info", std::move(info)},
                {"capabilities", Json::array()}};
  if (model.task == "embed") shown["capabilities"].push_back("embedding");
  if (!generates) return shown;
  shown["capabilities"].push_back("completion");
  describe_ollama_chat(model, options, shown);
  if (model.tokenizer.implementation().special().fim_suffix)
    shown["capabilities"].push_back("insert");
  if (facts.reads_images) shown["capabilities"].push_back("vision");
  if (facts.reads_audio) shown["capabilities"].push_back("audio");
  return shown;
}

}  // namespace lockstep::protocol
