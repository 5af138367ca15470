// The ways to write a model's name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep::hub {

struct ModelName {
  std::string repository;  // owner/name, or a short name
  std::string quant;       // a quantisation, a GGUF file or one of Ollama's tags; may be empty

  std::string text() const { return quant.empty() ? repository : repository + ":" + quant; }
};

/// Splits `NAME[:TAG]`, where `:latest` is no tag. It also reads `hf.co/owner/name[:TAG]` and the
/// address of a repository or a file on the hub. An address of another branch than `main` is an
/// `unsupported` error.
ModelName split_name(std::string_view text);

/// The same for a name that the hub could be asked for, and nothing for any other text. Its text()
/// can never be mistaken for an absolute path or one that leads upwards.
std::optional<ModelName> parse_hub_name(std::string_view text);

}  // namespace lockstep::hub
