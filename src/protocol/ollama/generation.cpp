// Reads the requests of /api/chat and /api/generate. The second is a chat of one turn, unless it is
// `raw`, has a `suffix` to fill in before, or goes on from the `context` of an earlier answer.

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "chat/reply/layout.h"
#include "protocol/ollama/fields.h"
#include "protocol/ollama/messages.h"
#include "protocol/ollama/response.h"

namespace lockstep::protocol {
namespace {

/// The fields that only /api/generate has.
struct GenerateInput {
  explicit GenerateInput(const JsonReader& body)
      : prompt(body["prompt"].text_or()),
        suffix(body["suffix"].text_or()),
        system(body["system"].text_or()),
        images(body["images"]),
        context(body["context"] ? body["context"].tokens() : std::vector<Token>()),
        raw(body["raw"].get_or(false)) {
    // This one template is how clients asked for a raw prompt before there was `raw`.
    const JsonReader source = body["template"];
    if (source.json() == "{{ .Prompt }}" || source.json() == "{{.Prompt}}") {
      raw = true;
    } else if (!source.text_or().empty()) {
      fail(ErrorKind::unsupported,
           "the field \"template\" is not supported, since Go's templates are not read; send the "
           "whole prompt with \"raw\": true, or give the server --chat-template-file");
    }
    const bool has_turns = !system.empty() || !context.empty();
    if (raw && (has_turns || !suffix.empty())) {
      fail(ErrorKind::invalid_argument, "raw cannot be combined with system, context or suffix");
    }
    if (!suffix.empty() && (has_turns || !images->empty())) {
      fail(ErrorKind::unsupported, "suffix cannot be combined with system, context or images");
    }
    if (!context.empty() && !images->empty()) {
      fail(ErrorKind::unsupported, "context cannot be combined with images; use /api/chat");
    }
  }

  std::string prompt;
  std::string suffix;
  std::string system;
  JsonReader images;
  std::vector<Token> context;
  bool raw;
};

/// Ollama marks the place of each image in a raw prompt as [img-0], [img-1] and so on.
Json raw_ollama_prompt(const GenerateInput& input) {
  if (input.images->empty()) return input.prompt;
  const std::string_view prompt = input.prompt;
  std::string text;
  std::size_t done = 0;
  for (std::size_t index = 0; index < input.images.array().size(); ++index) {
    const std::string tag = fmt::format("[img-{}]", index);
    const std::size_t at = prompt.find(tag, done);
    if (at == std::string_view::npos) break;
    text.append(prompt.substr(done, at - done)).append(kMediaMarker);
    done = at + tag.size();
  }
  text += prompt.substr(done);
  return {{"prompt_string", std::move(text)}, {"multimodal_data", input.images.json()}};
}

std::vector<Message> one_ollama_turn(const GenerateInput& input, const Tokenizer& tokenizer) {
  Json messages = Json::array();
  std::string question = input.prompt;
  if (input.context.empty()) {
    if (!input.system.empty()) messages.push_back({{"role", "system"}, {"content", input.system}});
  } else if (!contains(tokenizer.detokenize(input.context), trim(input.system))) {
    // Few templates have a place for a system message after the first turn.
    question.insert(0, input.system + "\n\n");
  }
  messages.push_back({{"role", "user"}, {"content", question}, {"images", input.images.json()}});
  return read_ollama_messages({std::move(messages), "the turn"});
}

/// Replaces the request's one turn by tokens: `context`, and then all that the template writes from
/// the end of an answer to the start of the next. That is what two conversations have in common at
/// their end, if they differ only in the earlier answer. Returns the syntax of the reply.
chat::ReplySyntax continue_context(const Engine& engine, std::vector<Token> context,
                                   GenerationRequest& request) {
  const auto pin_after = [&](const char* answer) {
    Conversation longer = std::get<Conversation>(request.prompts.front());
    longer.messages.insert(longer.messages.begin(),
                           {Message{"user", "?"}, Message{"assistant", answer}});
    return engine.pin(longer, request.params);
  };
  const std::vector<Token> other = pin_after("a").prompt;
  PinnedRequest pinned = pin_after("b");
  const std::vector<Token>& tokens = pinned.prompt;
  const auto common = std::mismatch(tokens.rbegin(), tokens.rend(), other.rbegin(), other.rend());
  context.insert(context.end(), common.first.base(), tokens.end());

  request.prompts.front() = std::move(context);
  pinned.params.seed = request.params.seed;  // which whoever runs the request may still choose
  request.params = std::move(pinned.params);
  return chat::make_syntax(chat::read_reply_layout(parse_json(pinned.reply_layout, "the layout")),
                           engine.tokenizer().implementation());
}

/// A route's fields as the one reader takes them, and how the answer is to be sent.
struct OllamaFields {
  OllamaFields(const CallContext& call, const JsonReader& body, const Json& own = Json::object())
      : reader(translate(call, body, own), body.path()), delivery(read_delivery(call, reader)) {
    delivery.ping_interval = {};  // Lines of JSON have no comments.
  }

  static Json translate(const CallContext& call, const JsonReader& body, const Json& own) {
    const bool streams = body["stream"].get_or(call.can_stream);
    Json fields = translate_ollama_fields(body, call.model->context_length);
    fields["stream"] = streams;
    fields.update(own);
    return fields;
  }

  JsonReader reader;
  Delivery delivery;
};

GenerationRequest with_ollama_response(const CallContext& call, GenerationRequest request,
                                       OllamaFields& fields, OllamaForm form) {
  require_one_choice(request.params, "Ollama's API");
  if (fields.reader["logprobs"].json() == true) {
    allow_zero_alternatives(fields.reader["top_logprobs"], request.params, fields.delivery);
  }
  form.expects_thinking = fields.reader["enable_thinking"].json() == true;
  request.response = make_ollama_response(call, fields.delivery, std::move(form));
  return request;
}

}  // namespace

bool is_empty_ollama_request(OllamaRoute route, const JsonReader& body) {
  if (route == OllamaRoute::chat) return !body["messages"] || body["messages"].array().empty();
  return body["prompt"].text_or().empty() && body["suffix"].text_or().empty() &&
         body["images"]->empty();
}

GenerationRequest read_ollama_chat(const CallContext& call, const JsonReader& body) {
  std::vector<Message> messages = read_ollama_messages(body["messages"]);
  OllamaFields fields(call, body);
  GenerationRequest request = read_chat(call, std::move(messages), fields.reader);
  return with_ollama_response(call, std::move(request), fields, {.route = OllamaRoute::chat});
}

GenerationRequest read_ollama_generate(const CallContext& call, const JsonReader& body) {
  GenerateInput input(body);
  OllamaForm form{.route = OllamaRoute::generate};
  if (input.raw || !input.suffix.empty()) {
    const Json prompt = input.raw
                            ? Json{{"prompt", raw_ollama_prompt(input)}}
                            : Json{{"input_prefix", input.prompt}, {"input_suffix", input.suffix}};
    OllamaFields fields(call, body, prompt);
    // Without a template these do nothing, and the response warns of that.
    fields.reader.ignore({"enable_thinking", "reasoning_effort"});
    GenerationRequest request =
        input.raw ? read_prompts(fields.reader) : read_infill(call, fields.reader);
    return with_ollama_response(call, std::move(request), fields, std::move(form));
  }
  OllamaFields fields(call, body);
  fields.reader.refuse({"tools"});
  GenerationRequest request =
      read_chat(call, one_ollama_turn(input, call.model->tokenizer), fields.reader);
  form.returns_context = true;
  if (!input.context.empty()) {
    form.syntax = continue_context(*call.model->engine, std::move(input.context), request);
  }
  return with_ollama_response(call, std::move(request), fields, std::move(form));
}

}  // namespace lockstep::protocol
