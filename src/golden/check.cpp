#include "golden/check.h"

#include <utility>

#include "base/error.h"
#include "base/float_mode.h"

namespace lockstep::golden {

Check check_without_kernels(std::string name, std::uint64_t golden,
                            std::function<std::uint64_t()> compute) {
  return {std::move(name), golden, [compute = std::move(compute)]() -> Computation {
            return [hash = compute()](const kernels::Kernels&) { return hash; };
          }};
}

Selftest run_checks(std::span<const Check> checks,
                    std::span<const kernels::Kernels* const> instruction_sets) {
  const FloatMode float_mode;
  Selftest result{.arithmetic_version = kernels::kArithmeticVersion};
  for (const kernels::Kernels* isa : instruction_sets) {
    result.instruction_sets.push_back(
        IsaSelftest{.isa = std::string(isa->name), .checks = static_cast<int>(checks.size())});
  }
  for (const Check& check : checks) {
    Computation compute;
    for (std::size_t i = 0; i < instruction_sets.size(); ++i) {
      std::vector<std::string>& failures = result.instruction_sets[i].failures;
      try {
        if (!compute) compute = check.prepare();
        if (const std::uint64_t hash = compute(*instruction_sets[i]); hash != check.golden) {
          failures.push_back(
              fmt::format("{}: the hash is {}; expected {}", check.name, hash, check.golden));
        }
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::out_of_memory) throw;
        failures.push_back(fmt::format("{}: {}", check.name, error.what()));
      }
    }
  }
  return result;
}

}  // namespace lockstep::golden
