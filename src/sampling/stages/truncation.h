#pragma once

#include <cstddef>

#include "sampling/candidates.h"

/// The stages that read nothing but the candidates. `min_keep` is at least 1.
namespace lockstep::sampling {

void keep_top_n_sigma(Candidates& candidates, float sigmas);
void keep_typical(Candidates& candidates, float mass, std::size_t min_keep, Candidates& scratch);
void keep_top_p(Candidates& candidates, float mass, std::size_t min_keep);
void keep_min_p(Candidates& candidates, float ratio, std::size_t min_keep);

/// XTC, once its coin has said yes.
void exclude_top_choices(Candidates& candidates, float threshold, std::size_t min_keep);

void apply_temperature(Candidates& candidates, float temperature);
void apply_dynamic_temperature(Candidates& candidates, float temperature, float range,
                               float exponent);

}  // namespace lockstep::sampling
