#pragma once

#include <string>
#include <vector>

namespace lockstep {

/// A gap in a file, for a model trained to fill in the middle. None of the text becomes control
/// tokens.
struct Infill {
  struct File {
    std::string name;
    std::string text;
  };

  std::string name;  ///< Of the file with the gap. The model sees it only beside other files.
  std::string prefix;
  std::string suffix;
  std::string middle;         ///< The start of the answer, if it is known.
  std::vector<File> context;  ///< Other files of the project.
  bool suffix_first = false;  ///< For models trained on suffix, prefix, middle.
};

}  // namespace lockstep
