// The table of routes, and the handlers of those that put a model to work.

#include "protocol/routes.h"

#include <optional>
#include <vector>

#include "options/table.h"
#include "server/lora_routes.h"
#include "server/ollama_routes.h"
#include "server/page/page.h"
#include "server/run.h"

namespace lockstep::server {
namespace {

using namespace protocol;

template <auto read>
HttpResponse generate(Call& call) {
  GenerationRequest request = read(call, *call.body);
  call.body.reset();  // which takes many times the memory of the prompt
  return Run(call, std::move(request)).respond();
}

template <auto read, OllamaRoute route>
HttpResponse generate_for_ollama(Call& call) {
  std::optional<HttpResponse> loaded = load_for_ollama(call, route);
  return loaded ? std::move(*loaded) : generate<read>(call);
}

template <auto read>
std::size_t count_prompt_tokens(const Call& call) {
  const GenerationRequest request = read(call, *call.body);
  return call.model->engine->pin(request.prompts.front(), request.params).prompt.size();
}

template <auto read>
HttpResponse count_for_openai(Call& call) {
  const std::size_t count = count_prompt_tokens<read>(call);
  return json_response(call, {{"object", "response.input_tokens"}, {"input_tokens", count}});
}

HttpResponse count_for_anthropic(Call& call) {
  return json_response(call, {{"input_tokens", count_prompt_tokens<read_anthropic_request>(call)}});
}

template <auto answer>
HttpResponse answer_at_once(Call& call) {
  return object_response(call, answer(call, *call.body));
}

/// Stops the model between passes once the request is no longer wanted, and then says why.
template <auto answer>
HttpResponse embed(Call& call) try {
  EmbeddingAnswer done =
      answer(call, *call.body, [&](const Progress&) { return call.is_wanted(); });
  call.tenant.metrics.count_embedded(done.tokens);
  return {.body = std::move(done.body)};
} catch (const Error&) {
  call.check_wanted();
  throw;
}

HttpResponse control_chat(Call& call) {
  const std::string& id = (*call.body)["id"].text();
  (*call.body)["action"].one_of({"reasoning_end"});
  const std::lock_guard lock(call.service.runs_mutex);
  for (Run* run : call.service.runs) {
    if (&run->call().tenant != &call.tenant) continue;
    if (id != fmt::format("{}{}", kChatIdPrefix, run->call().id)) continue;
    run->end_reasoning();
    return json_response(call, {{"success", true}});
  }
  return json_response(call,
                       {{"success", false}, {"message", "no running completion has that id"}});
}

HttpResponse get_response(Call& call) { return {.body = call.responses->response(call.resource)}; }

HttpResponse delete_response(Call& call) {
  call.responses->erase(call.resource);
  return json_response(call, {{"id", call.resource}, {"object", "response"}, {"deleted", true}});
}

HttpResponse get_page(Call& call) {
  if (auto answer = answer_ollama_probe(call.request)) return std::move(*answer);
  if (!call.options.show_page) throw Failure(404, "the page is turned off by --no-webui");
  return {.body = std::string(page_html()),
          .content_type = "text/html; charset=utf-8",
          .headers = {{"Content-Security-Policy", std::string(page_content_security_policy())},
                      {"Cache-Control", "no-cache"}}};
}

constexpr Route kRoutes[] = {
    // OpenAI
    {"POST", "/v1/chat/completions", Task::generate, generate<read_chat_completion>},
    {"POST", "/chat/completions", Task::generate, generate<read_chat_completion>},
    {"POST", "/v1/chat/completions/input_tokens", Task::prompt,
     count_for_openai<read_chat_completion>},
    {"POST", "/v1/chat/completions/control", Task::none, control_chat},
    {"POST", "/v1/completions", Task::generate, generate<read_text_completion>},
    {"POST", "/v1/responses", Task::generate, generate<read_responses_request>},
    {"POST", "/responses", Task::generate, generate<read_responses_request>},
    {"POST", "/v1/responses/input_tokens", Task::prompt, count_for_openai<read_responses_request>},
    {"GET", "/v1/responses/*", Task::none, get_response},
    {"DELETE", "/v1/responses/*", Task::none, delete_response},
    {"POST", "/v1/embeddings", Task::embed, embed<answer_embeddings>},
    {"POST", "/v1/audio/transcriptions", Task::generate, generate<read_transcription>,
     Route::Setup::model, parse_transcription_body},
    // Anthropic
    {"POST", "/v1/messages", Task::generate, generate<read_anthropic_request>},
    {"POST", "/v1/messages/count_tokens", Task::prompt, count_for_anthropic},
    // llama-server
    {"POST", "/completion", Task::generate, generate<read_native_completion>},
    {"POST", "/completions", Task::generate, generate<read_native_completion>},
    {"POST", "/infill", Task::generate, generate<read_native_infill>},
    {"POST", "/tokenize", Task::text, answer_at_once<answer_tokenize>},
    {"POST", "/detokenize", Task::text, answer_at_once<answer_detokenize>},
    {"POST", "/apply-template", Task::prompt, answer_at_once<answer_apply_template>},
    {"POST", "/embedding", Task::embed, embed<answer_native_embedding>},
    {"POST", "/embeddings", Task::embed, embed<answer_native_embedding>},
    {"POST", "/rerank", Task::rerank, embed<answer_rerank>},
    {"POST", "/reranking", Task::rerank, embed<answer_rerank>},
    {"POST", "/v1/rerank", Task::rerank, embed<answer_rerank>},
    {"POST", "/v1/reranking", Task::rerank, embed<answer_rerank>},
    // Ollama. The first two take their model themselves, since unloading one must not load it.
    {"POST", "/api/chat", Task::generate, generate_for_ollama<read_ollama_chat, OllamaRoute::chat>,
     Route::Setup::body},
    {"POST", "/api/generate", Task::generate,
     generate_for_ollama<read_ollama_generate, OllamaRoute::generate>, Route::Setup::body},
    {"POST", "/api/embed", Task::embed, embed<answer_ollama_embed>},
    {"POST", "/api/embeddings", Task::embed, embed<answer_ollama_embedding>},
    // Cohere
    {"POST", "/v2/rerank", Task::rerank, embed<answer_cohere_rerank>},
    // The server itself
    {"GET", "/", Task::none, get_page},
};

std::vector<Route> all_routes() {
  std::vector<Route> all;
  for (const std::span<const Route> part :
       {std::span<const Route>(kRoutes), status_routes(), ollama_routes(), lora_routes()}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

}  // namespace

std::span<const Route> routes() { return options::made_once<all_routes>(); }

}  // namespace lockstep::server
