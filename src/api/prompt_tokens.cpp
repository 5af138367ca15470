#include "api/prompt_tokens.h"

#include <algorithm>

#include "api/unreadable.h"
#include "base/error.h"
#include "engine/loop/admission.h"
#include "media/decode.h"

namespace lockstep::api {
namespace {

/// Names the item in any error of `read`.
template <class Read>
auto reading_item(std::size_t number, const Read& read) try {
  return read();
} catch (const Error& error) {
  fail(error.kind(), "media item {}: {}", number, error.what());
}

void require_projector(const model::Projector* projector, const ModelFacts& facts) {
  if (projector != nullptr) return;
  fail(ErrorKind::unsupported, "an image or a sound needs the model's projector, and {}",
       why_no_projector(facts));
}

/// An item that is cut up takes far more memory than its file, so reading stops as soon as the
/// items alone outgrow the context.
class ItemReader {
 public:
  ItemReader(const model::Projector& projector, int context_length)
      : projector_(projector), context_length_(context_length) {}

  std::vector<Token> read(const Media& media) {
    if (std::cmp_greater(tokens_, context_length_)) {
      throw engine::PromptTooLong(fmt::format("the prompt's media before item {}", items_ + 1),
                                  tokens_, context_length_);
    }
    model::MediaItem item = reading_item(++items_, [&] { return projector_.read(media); });
    chunks.insert(chunks.end(), item.chunks.begin(), item.chunks.end());
    tokens_ += item.tokens.size();
    return std::move(item.tokens);
  }

  MediaChunks chunks;

 private:
  const model::Projector& projector_;
  int context_length_;
  std::size_t items_ = 0;
  std::size_t tokens_ = 0;
};

void append_tokens(std::vector<Token>& tokens, std::span<const Token> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

}  // namespace

std::vector<Token> tokenize_mixed(const tokenizer::Tokenizer& tokenizer, const MixedPrompt& prompt,
                                  tokenizer::EncodeOptions options) {
  std::vector<Token> tokens;
  for (const TextOrTokens& part : prompt.parts) {
    if (const auto* text = std::get_if<std::string>(&part)) {
      append_tokens(tokens, tokenizer.encode(*text, options));
    } else {
      append_tokens(tokens, std::get<std::vector<Token>>(part));
    }
    options.add_special = false;
  }
  return tokens;
}

chat::ItemWording PromptMedia::wording(const Media& media, std::size_t number) const {
  if (projector_ == nullptr) return {};
  const media::Kind kind = reading_item(number, [&] { return media::kind_of(media.bytes()); });
  model::Wording own = projector_->wording(kind);
  return {kind == media::Kind::picture ? "image" : "audio", std::move(own.placeholder),
          std::move(own.before), std::move(own.after)};
}

std::vector<Attachment> PromptMedia::tokenize_around(const tokenizer::Tokenizer& tokenizer,
                                                     MediaPrompt prompt,
                                                     tokenizer::TokenBudget& budget,
                                                     std::vector<Token>& tokens) const {
  std::vector<Attachment> media = attach_at_markers(prompt.text, std::move(prompt.media));
  std::size_t done = 0;
  std::string text;  // since the last item
  const auto encode_to = [&](std::size_t end, std::string_view before) {
    text.append(prompt.text, done, end - done).append(before);
    append_tokens(tokens, tokenizer.encode(text, {.add_special = false, .budget = &budget}));
    done = end;
  };
  append_tokens(tokens, tokenizer.leading_tokens());
  for (std::size_t i = 0; i < media.size(); ++i) {
    const chat::ItemWording words = wording(media[i].media, i + 1);
    encode_to(media[i].offset, words.before);
    text = words.after;
    media[i].offset = tokens.size();
  }
  encode_to(prompt.text.size(), "");
  append_tokens(tokens, tokenizer.trailing_tokens());
  return media;
}

MediaChunks PromptMedia::insert(std::span<const Attachment> media, PinnedRequest& request) const {
  if (media.empty()) return {};
  require_projector(projector_, facts_);
  ItemReader reader(*projector_, request.params.n_ctx);
  const std::vector<Token> text = std::exchange(request.prompt, {});
  std::size_t done = 0;
  for (const Attachment& item : media) {
    append_tokens(request.prompt, std::span(text).subspan(done, item.offset - done));
    append_tokens(request.prompt, reader.read(item.media));
    request.media.push_back(item.media);
    done = item.offset;
  }
  append_tokens(request.prompt, std::span(text).subspan(done));
  return std::move(reader.chunks);
}

MediaChunks PromptMedia::read_chunks(const PinnedRequest& request) const {
  if (request.media.empty()) return {};
  require_projector(projector_, facts_);
  ItemReader reader(*projector_, static_cast<int>(request.prompt.size()));
  for (const Media& media : request.media) reader.read(media);
  return std::move(reader.chunks);
}

void renew_media_tokens(std::vector<Token>& prompt, const MediaChunks& chunks) {
  std::vector<Token> renewed;
  for (const auto& chunk : chunks) append_tokens(renewed, chunk->tokens());
  if (std::ranges::count_if(prompt, is_media) != std::ssize(renewed)) return;
  auto next = renewed.begin();
  for (Token& token : prompt) {
    if (is_media(token)) token = *next++;
  }
}

}  // namespace lockstep::api
