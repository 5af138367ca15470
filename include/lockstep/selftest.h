#pragma once

#include <string>
#include <vector>

namespace lockstep {

/// How one instruction set fared.
struct IsaSelftest {
  std::string isa;
  int checks = 0;
  std::vector<std::string> failures;  ///< Each names a check, and says what it found.
};

struct Selftest {
  int arithmetic_version = 0;
  std::vector<IsaSelftest> instruction_sets;  ///< All that this processor has, the fastest last.

  bool passed() const;
};

/// Checks that this machine computes the golden bits, which are those of every other machine. It
/// makes small models from seeds, so it reads no file. It takes about a second, and may run beside
/// engines. A check that fails is part of the result; only a lack of memory is thrown.
Selftest selftest();

}  // namespace lockstep
