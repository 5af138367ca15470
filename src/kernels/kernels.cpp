#include "kernels/kernels.h"

#include <string>

#include "base/error.h"
#include "base/strings.h"
#include "os/machine.h"

namespace lockstep::kernels {

// The sources in isa/ are compiled once into each of these namespaces, except `avxvnni` and
// `amx`, which replace one kernel of another set.
// clang-format off
namespace portable { const Kernels& table(); }
namespace avx2 { const Kernels& table(); }
namespace avxvnni { const Kernels& table(); }
namespace avx512 { const Kernels& table(); }
namespace avx512vnni { const Kernels& table(); }
namespace amx { const Kernels& table(); }
namespace neon { const Kernels& table(); }
namespace i8mm { const Kernels& table(); }
// clang-format on

const std::vector<const Kernels*>& available_kernels() {
  static const std::vector<const Kernels*> all = [] {
    std::vector found{&portable::table()};
    [[maybe_unused]] const ProcessorFeatures has = processor_features();
#if defined(__x86_64__)
    if (has.avx2) found.push_back(&avx2::table());
#if defined(LOCKSTEP_BUILT_avxvnni)
    if (has.avx_vnni) found.push_back(&avxvnni::table());
#endif
#if defined(LOCKSTEP_BUILT_avx512)
    if (has.avx512) found.push_back(&avx512::table());
#endif
#if defined(LOCKSTEP_BUILT_avx512vnni)
    if (has.avx512_vnni) found.push_back(&avx512vnni::table());
#endif
#if defined(LOCKSTEP_BUILT_amx)
    if (has.amx) found.push_back(&amx::table());
#endif
#elif defined(__aarch64__)
    if (has.neon_dot) found.push_back(&neon::table());
    if (has.neon_i8mm) found.push_back(&i8mm::table());
#endif
    return found;
  }();
  return all;
}

const Kernels& find_kernels(std::string_view name) {
  const std::string lower = ascii_lower(name);
  if (lower.empty() || lower == "auto") return *available_kernels().back();
  std::string names;
  for (const Kernels* kernels : available_kernels()) {
    if (kernels->name == lower) return *kernels;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", kernels->name);
  }
  fail(ErrorKind::unsupported, "this processor has no instruction set '{}'; it has {}", name,
       names);
}

}  // namespace lockstep::kernels
