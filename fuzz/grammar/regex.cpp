#include "walk.h"

namespace lockstep::grammar {

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view source(reinterpret_cast<const char*>(data), size);
  try {
    random_walk(*fuzz_compiler().regex(source), source);
  } catch (const Error&) {
  }
  return 0;
}

}  // namespace lockstep::grammar
