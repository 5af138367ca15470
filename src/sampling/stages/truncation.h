// The stages that depend only on the candidates: truncation and temperature. `min_keep` is always
// at least 1.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "sampling/candidates.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::sampling {

void keep_top_n_sigma(Candidates& candidates, float sigmas);
void keep_typical(Candidates& candidates, float mass, std::size_t min_keep, Candidates& scratch);
void keep_top_p(Candidates& candidates, float mass, std::size_t min_keep);
void keep_min_p(Candidates& candidates, float ratio, std::size_t min_keep);

/// XTC. The caller has already decided, at random, that it applies to this position.
void exclude_top_choices(Candidates& candidates, float threshold, std::size_t min_keep);

/// Of the candidates' softmax, in nats. Rounding may leave it just below 0.
double entropy_of(Candidates& candidates);

void apply_temperature(Candidates& candidates, float temperature);
void apply_dynamic_temperature(Candidates& candidates, float temperature, float range,
                               float exponent);

/// Tail-free sampling. It cuts where the running sum of the sorted probabilities' absolute second
/// differences passes the share `z` of their total.
void keep_tail_free(Candidates& candidates, float z, std::size_t min_keep,
                    std::vector<std::uint32_t>& scratch);

/// The token that ends an infill suggestion, if it is a candidate. Call this before any stage has
/// run, so that only a constraint or a bias can have removed it.
std::optional<Token> allowed_infill_end(const Candidates& candidates,
                                        const tokenizer::Tokenizer& tokenizer);

/// llama.cpp's infill stage, which ends a suggestion as soon as the model is unsure of it. It keeps
/// only the end tokens if they are likely, and otherwise the likely texts too. If no text is likely
/// it leaves just `end`, even if an earlier stage dropped that, or else the best text.
void keep_for_infill(Candidates& candidates, const tokenizer::Tokenizer& tokenizer,
                     std::optional<Token> end);

}  // namespace lockstep::sampling
