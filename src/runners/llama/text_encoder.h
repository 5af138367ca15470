#pragma once

#include <memory>

#include "runners/llama/library.h"
#include "runners/llama/model_file.h"

namespace lockstep::llama {

/// `width` is that of a row under this pooling. It takes no memory until it is used.
std::unique_ptr<TextEncoder> make_text_encoder(std::shared_ptr<llama_model> model,
                                               const Settings& settings,
                                               enum llama_pooling_type pooling, int width);

/// For texts of up to `tokens` together.
llama_context_params encoder_params(const Settings& settings, enum llama_pooling_type pooling,
                                    int tokens);

}  // namespace lockstep::llama
