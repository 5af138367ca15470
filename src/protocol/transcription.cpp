// OpenAI's /v1/audio/transcriptions.

#include <algorithm>

#include "api/unreadable.h"
#include "base/strings.h"
#include "media/decode.h"
#include "options/tables.h"
#include "protocol/form.h"
#include "protocol/history/history.h"
#include "protocol/routes.h"
#include "protocol/transcription_prompt.h"

namespace lockstep::protocol {
namespace {

class TranscriptResponse : public Response {
 public:
  /// `has_own_limit` says that the request itself limits the tokens.
  TranscriptResponse(const CallContext& call, Delivery delivery, std::string_view language_tag,
                     bool has_own_limit)
      : Response(call, delivery), language_tag_(language_tag), has_own_limit_(has_own_limit) {}

 private:
  std::string_view text() const {
    return transcript_in(reply(0).content, language_tag_, finished());
  }

  void write_chunk(const Chunk& /*chunk*/) override {
    if (!delivery_.stream || text().size() <= sent_) return;
    emit(dump_json({{"type", "transcript.text.delta"}, {"delta", text().substr(sent_)}}));
    sent_ = text().size();
  }

  LazyText write_whole() override {
    const LazyObject object = whole(Json::object());
    return delivery_.is_plain_text ? LazyText(std::string(text()) + '\n') : object.text();
  }

  void end_stream() override {
    emit(whole({{"type", "transcript.text.done"}}).text());
    emit("[DONE]");
  }

  LazyObject whole(Json fields) const {
    check_complete();
    const Usage used = usage();
    const auto heard = std::ranges::count_if(generation_of(0).request().prompt, is_media);
    fields["text"] = text();
    Json& counts = fields["usage"];
    counts = {{"type", "tokens"},
              {"input_tokens", used.prompt},
              {"output_tokens", used.generated},
              {"total_tokens", used.prompt + used.generated}};
    counts["input_token_details"] = {{"audio_tokens", heard}, {"text_tokens", used.prompt - heard}};
    LazyObject object(std::move(fields));
    add_tokens(object, completion(0));
    add_report(object);
    return object;
  }

  /// The response has no finish_reason, so a part of the transcript would pass for all of it.
  void check_complete() const {
    if (!was_cut_short(0)) return;
    const bool is_full = completion(0).stop_reason == StopReason::context_full;
    if (has_own_limit_ && !is_full) {
      return notify(LogLevel::warning, "the transcript is cut short by the request's max_tokens");
    }
    fail(ErrorKind::limit_exceeded,
         "the transcript is not finished after {} tokens, where {}; send shorter recordings, or {}",
         tokens_so_far(0), is_full ? "the context is full" : "the server's limit ends it",
         is_full ? "raise -c" : "set max_tokens");
  }

  const std::string_view language_tag_;
  const bool has_own_limit_;
  std::size_t sent_ = 0;  // bytes of the text
};

std::string read_language(const JsonReader& given) {
  // Of a tag such as en-US, the region says nothing that a model is told.
  std::string code = ascii_lower(trim(given.text_or()));
  code.resize(std::min(code.find_first_of("-_"), code.size()));
  if (code == "auto") return "";
  const bool is_code = (code.size() == 2 || code.size() == 3) &&
                       code.find_first_not_of("abcdefghijklmnopqrstuvwxyz") == code.npos;
  if (!code.empty() && !is_code) given.reject("an ISO 639 code, such as en");
  return code;
}

Recording read_recording(const JsonReader& body) {
  const JsonReader file = body["file"];
  Recording recording = {read_media(file), read_language(body["language"]),
                         body["prompt"].text_or()};
  if (file.locate_errors([&] { return media::kind_of(recording.sound.bytes()); }) !=
      media::Kind::sound) {
    fail(ErrorKind::invalid_argument, "file is an image; expected a sound");
  }
  return recording;
}

void check_hears(const ServedModel& model) {
  if (model.facts.reads_audio) return;
  fail(ErrorKind::unsupported, "{} cannot transcribe: that needs a projector for audio, and {}",
       model.name,
       model.facts.reads_images ? "its own reads images" : api::why_no_projector(model.facts));
}

}  // namespace

JsonReader parse_transcription_body(std::string_view body, std::string_view content_type) {
  return parse_form_or_body(body, content_type, {"model", "language", "prompt", "stop"});
}

GenerationRequest read_transcription(const CallContext& call, const JsonReader& body) {
  check_hears(*call.model);
  Delivery delivery = read_delivery(call, body);
  body.refuse({"timestamp_granularities", "include", "known_speaker_names",
               "known_speaker_references", "to_language"});
  if (const JsonReader chunking = body["chunking_strategy"]) {
    if (chunking.json() != "auto") chunking.reject("auto", ErrorKind::unsupported);
  }
  for (const auto& [name, value] : body.object().items()) {
    if (!name.starts_with("chunking_strategy[")) continue;
    fail(ErrorKind::unsupported, "chunking_strategy is not supported, other than auto");
  }
  if (const JsonReader format = body["response_format"]) {
    delivery.is_plain_text = format.one_of({"json", "text"}, ErrorKind::unsupported) == "text";
  }
  ChatOptions chat;
  chat.template_time = call.template_time;
  TranscriptionPrompt asked =
      transcription_prompt(read_recording(body), call.model->facts, std::move(chat));

  GenerationRequest request;
  Params& params = request.params = options::read_params(body);
  body.warn_of_unread();
  require_one_choice(params, "/v1/audio/transcriptions");
  if (!params.temperature.is_set()) params.temperature = 0.0F;
  if (!asked.language_tag.empty()) params.preserved_tokens.edit().emplace_back(asked.language_tag);
  request.prompts.push_back(std::move(asked.prompt));
  request.response = std::make_unique<TranscriptResponse>(call, delivery, asked.language_tag,
                                                          params.n_predict.is_set());
  return request;
}

}  // namespace lockstep::protocol
