// Reads each input as a batch's requests and as one of its results.

#include <cstdlib>

#include "batch/input.h"
#include "lockstep/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep::batch;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  std::vector<BatchLine> lines;
  try {
    lines = parse_batch(bytes, "the input");
  } catch (const lockstep::Error&) {
  }
  // Whatever a bad line holds, a later run must be able to resume after its result.
  for (const BatchLine& line : lines) {
    if (!line.problem) continue;
    const std::string text = problem_result({}, line).text;
    const StoredResult stored = read_stored_result(text, "a result");
    if (text.find('\n') != text.size() - 1 || stored.line_hash != line.hash) std::abort();
  }
  try {
    read_stored_result(std::string(kBatchResultStart).append(bytes), "the output");
  } catch (const lockstep::Error&) {
  }
  return 0;
}
