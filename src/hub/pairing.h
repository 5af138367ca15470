// Tells which projector file belongs to a GGUF model, from the names of the files around it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::hub {

/// Who put the files together.
enum class Company {
  publisher,  // They are one repository's, so a projector is for its model, whatever its name.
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

}  // namespace lockstep::hub
