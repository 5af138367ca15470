// Tells which projector and which drafter belong to a model, from the names of the files around it.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::hub {

/// Who put the files together.
enum class Company {
  publisher,  // They are one repository's, so a companion is for its model, whatever its name.
  anyone,     // They lie in a folder that may hold anything.
};

/// The name under which a projector is always found beside the file of this name.
std::string projector_name_for(std::string_view model_file);

/// The one of `files` that belongs to `model`, which is among them, or an empty string.
///
/// It lies in the model's folder or the nearest above, and has the model's name but for the type.
/// A projector that names no model, as in mmproj-F16.gguf, belongs to it only if no other model is
/// there. Of several types it takes the model's own, or else the nearest in bits, as llama.cpp
/// does.
std::string pair_projector(std::string_view model, const std::vector<std::string>& files,
                           Company company);

/// All the types that pair_projector() chooses from.
std::vector<std::string> own_projectors(std::string_view model,
                                        const std::vector<std::string>& files, Company company);

/// False for a projector such as mmproj-F16.gguf.
bool names_its_model(std::string_view projector);

struct PairedDrafter {
  std::string subfolder;           // with its slash; empty unless the drafter is a folder
  std::vector<std::string> files;  // within that, as Selection::files; empty if there is none

  /// Of its folder or its first file.
  std::string name() const { return subfolder.empty() ? files.front() : subfolder; }
};

/// The drafter among `files` that belongs to `model`, which is a GGUF file among them, or is empty
/// for the folder that they are in. Of `marks`, as in kDrafterMarks, the first that has one wins.
///
/// A GGUF drafter belongs to a GGUF model as a projector does, and may also lie in a subfolder that
/// is named after its mark. Of several types it takes the nearest to 4 bits. A drafter's folder is
/// such a subfolder, and names no model.
PairedDrafter pair_drafter(std::string_view model, const std::vector<std::string>& files,
                           Company company, std::span<const std::string_view> marks);

/// The files of all the kinds and types that pair_drafter() chooses from, relative to the folder.
std::vector<std::string> own_drafter_files(std::string_view model,
                                           const std::vector<std::string>& files, Company company);

/// Where that drafter lies, given the folder that the files are in. It is empty if any is missing.
std::filesystem::path drafter_path(const std::filesystem::path& folder,
                                   const PairedDrafter& drafter);

}  // namespace lockstep::hub
