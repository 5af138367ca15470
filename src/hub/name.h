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

/// Whether a word in lower case is a count of parameters, such as 135m or 1.7b.
bool is_size(std::string_view word);

/// A repository's name without its owner.
std::string_view short_name(std::string_view repository);

/// The ways in which a name can stand for a repository, from the closest.
enum class Closeness { exact, other_case, without_owner, without_gguf, like_ollama };
inline constexpr Closeness kAllCloseness[] = {Closeness::exact, Closeness::other_case,
                                              Closeness::without_owner, Closeness::without_gguf,
                                              Closeness::like_ollama};

/// Only Closeness::like_ollama looks at the tag, which there may hold a size.
bool fits(std::string_view repository, const ModelName& wanted, Closeness closeness);

}  // namespace lockstep::hub
