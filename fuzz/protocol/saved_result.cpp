// A saved result is refused with an Error, or it gets a verdict.

#include <cstdint>
#include <string_view>

#include "lockstep/engine.h"
#include "lockstep/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep;
  static Engine engine({.model = FIXTURES "/models/llama", .threads = 1});
  try {
    const Record record = Record::from_json({reinterpret_cast<const char*>(data), size});
    // An answer that is not bounded by the record's tokens would only be slow.
    const Params& params = record.request.params;
    if (params.n_choices > 4 || params.ctx_shift || params.ignore_eos) return 0;
    engine.verify(record);
  } catch (const Error&) {
  }
  return 0;
}
