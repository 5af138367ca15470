// Runs requests on one engine, for bench/speculation.py.
//
//   bench_requests MODEL THREADS HISTORY_MIB [DRAFT_MODEL_OR_DRAFTER]
//
// Each line of input is an array of requests, which start together. The line that answers it has
// their results, each with the time that verifying it took if the request has "verify": true.

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "lockstep/engine.h"

namespace lockstep {
namespace {

Json run_together(Engine& engine, Json bodies) {
  std::vector<Generation> generations;
  std::vector<bool> verifies;
  for (Json& body : bodies) {
    verifies.push_back(body.erase("verify") > 0);
    const Request request = Request::from_json(dump_json(body));
    generations.push_back(engine.generate(request.prompt, request.params));
  }
  Json results = Json::array();
  for (std::size_t i = 0; i < generations.size(); ++i) {
    const std::string result = generations[i].to_json();
    results.push_back(parse_json(result, "the result"));
    if (!verifies[i]) continue;
    const Verdict verdict = engine.verify(Record::from_json(result));
    if (!verdict.matches()) throw std::runtime_error("a result did not verify");
    results.back()["verify_ms"] = verdict.timings.predicted_ms;
  }
  return results;
}

}  // namespace
}  // namespace lockstep

int main(int count, char** given) try {
  using namespace lockstep;
  const std::vector<std::string> arguments(given + 1, given + count);
  EngineOptions options = {.model = arguments.at(0), .threads = std::stoi(arguments.at(1))};
  options.shared_history_bytes = std::stoi(arguments.at(2)) * kMiB;
  options.drafter_auto = false;  // so that the baseline has none
  if (arguments.size() > 3) options.draft_model = arguments[3];
  Engine engine(options);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << dump_json(run_together(engine, parse_json(line, "the input"))) << '\n'
              << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
