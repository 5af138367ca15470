// What the commands print with --json, and what the C ABI returns, besides results.

#pragma once

#include <span>
#include <string>

#include "base/json.h"
#include "lockstep/engine.h"
#include "lockstep/selftest.h"

namespace lockstep::protocol {

Json facts_json(const ModelFacts& facts);
Json info_json(const ModelInfo& info);
/// The members that name the drafter in use, or say why the model's own is not. It may be empty.
Json drafter_json(const ModelFacts& facts);
Json modalities_json(const ModelFacts& facts);

/// Such as "pp512" or "tg128".
std::string test_name(const BenchTest& test);
double ms_per_step(const BenchResult& result);
Json bench_json(const Engine& engine, std::span<const BenchResult> results);

Json verdict_json(const Verdict& verdict);
Json perplexity_json(const Perplexity& result);
Json status_json(const Status& status);
Json selftest_json(const Selftest& result);
Json models_json(std::span<const CachedModel> models);

}  // namespace lockstep::protocol
