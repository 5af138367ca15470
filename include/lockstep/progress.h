#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace lockstep {

/// How far a long job has come.
struct Progress {
  enum class Stage {
    download,  ///< In bytes.
    load,      ///< In bytes.
    convert,   ///< In bytes.
    evaluate,  ///< In tokens.
  };

  Stage stage = Stage::load;
  std::string_view item;  ///< The file or model being worked on, if there is one.
  std::uint64_t done = 0;
  std::uint64_t total = 0;
};

/// Returning false stops the job with a `cancelled` error.
using ProgressHandler = std::function<bool(const Progress&)>;

}  // namespace lockstep
