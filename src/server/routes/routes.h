#pragma once

#include "server/call.h"

/// The handlers that service.cpp gives paths to. A failure is an exception.
namespace lockstep::server {

// OpenAI
HttpResponse post_chat_completions(Call& call);
HttpResponse post_chat_input_tokens(Call& call);
HttpResponse post_chat_control(Call& call);
HttpResponse post_completions(Call& call);
HttpResponse post_responses(Call& call);
HttpResponse post_responses_input_tokens(Call& call);
HttpResponse get_response(Call& call);
HttpResponse delete_response(Call& call);
HttpResponse post_embeddings(Call& call);
HttpResponse get_models(Call& call);
HttpResponse get_model(Call& call);

// Anthropic
HttpResponse post_messages(Call& call);
HttpResponse post_count_tokens(Call& call);

// llama-server
HttpResponse post_native_completion(Call& call);
HttpResponse post_infill(Call& call);
HttpResponse post_tokenize(Call& call);
HttpResponse post_detokenize(Call& call);
HttpResponse post_apply_template(Call& call);
HttpResponse post_native_embedding(Call& call);
HttpResponse post_rerank(Call& call);
HttpResponse get_health(Call& call);
HttpResponse get_props(Call& call);
HttpResponse get_slots(Call& call);
HttpResponse get_metrics(Call& call);
HttpResponse get_page(Call& call);

}  // namespace lockstep::server
