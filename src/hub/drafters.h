// Tells a drafter's files from a model's. Whether a drafter can be used is for its load to say.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "formats/gguf.h"

namespace lockstep::hub {

/// The kinds of drafter that are looked for, by the words that publishers mark them with. The
/// earlier ones cost less on a CPU. A GGUF file of Gemma's assistant is marked "mtp".
inline constexpr std::string_view kDrafterMarks[] = {"mtp", "assistant", "eagle3", "dflash"};

/// An MTP head that lies beside a folder's weights, and that its index leaves out.
inline constexpr std::string_view kLoneHeadFile = "model_mtp.safetensors";

/// The mark of a GGUF file such as mtp-NAME.gguf or MTP/NAME-MTP.gguf, or else nothing. `stem` has
/// no extension.
std::string_view mark_of_gguf(std::string_view stem);
/// The same for a subfolder, which has the mark as its name in any letter case.
std::string_view mark_of_folder(std::string_view name);

/// Whether a repository's file is, by its name, part of a drafter that is published with the model.
bool is_drafter_file(std::string_view file);

/// Whether a GGUF file's general.architecture is a trained drafter's.
bool is_drafter_architecture(std::string_view name);

/// Whether a GGUF file is, whatever its name, neither a trained drafter nor a lone MTP head.
bool is_whole_model(const formats::Gguf& file);
/// The same for a file on disk. One that cannot be read is not.
bool holds_whole_model(const std::filesystem::path& file);

/// Whether the folder's config.json is a trained drafter's. Such a folder needs no tokenizer.
bool holds_drafter(const std::filesystem::path& folder);

/// As safetensors_files(), for a drafter's folder, whose weights may be a PyTorch file too.
std::vector<std::string> drafter_folder_files(const std::vector<std::string>& files);

}  // namespace lockstep::hub
