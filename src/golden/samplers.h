// The inputs of the samplers' golden check, which their other tests use too.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/params.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::golden {

/// "a" to "f" are tokens 0 to 5.
tokenizer::Tokenizer sampling_vocabulary();

/// Bell-shaped around 0, and exact in a float. scripts/fixtures/sampling.py makes the same.
std::vector<float> random_logits(std::uint64_t seed, std::size_t size, double spread);

/// The fields of a JSON object, over a seed and a chain in which every stage is off.
Params plain_params(const std::string& fields);

}  // namespace lockstep::golden
