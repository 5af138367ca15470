#include "api/prompt_tokens.h"

#include "base/error.h"
#include "engine/loop/admission.h"

namespace lockstep::api {
namespace {

/// An item that is cut up takes far more memory than its file, so reading stops as soon as the
/// items alone outgrow the context.
class ItemReader {
 public:
  ItemReader(const model::Projector* projector, int context_length)
      : projector_(projector), context_length_(context_length) {}

  std::vector<Token> read(const Media& media) {
    if (projector_ == nullptr) {
      fail(ErrorKind::unsupported,
           "an image or a sound needs the model's projector, and none is loaded (--mmproj)");
    }
    if (std::cmp_greater(tokens_, context_length_)) {
      throw engine::PromptTooLong(fmt::format("the prompt's media before item {}", items_ + 1),
                                  tokens_, context_length_);
    }
    ++items_;
    try {
      model::MediaItem item = projector_->read(media);
      chunks.insert(chunks.end(), item.chunks.begin(), item.chunks.end());
      tokens_ += item.tokens.size();
      return std::move(item.tokens);
    } catch (const Error& error) {
      fail(error.kind(), "media item {}: {}", items_, error.what());
    }
  }

  MediaChunks chunks;

 private:
  const model::Projector* projector_;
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

std::vector<Attachment> tokenize_around_media(const tokenizer::Tokenizer& tokenizer,
                                              MediaPrompt prompt, tokenizer::TokenBudget& budget,
                                              std::vector<Token>& tokens) {
  std::vector<Attachment> media = attach_at_markers(prompt.text, std::move(prompt.media));
  const std::string_view text = prompt.text;
  std::size_t done = 0;
  const auto encode_to = [&](std::size_t end) {
    append_tokens(tokens, tokenizer.encode(text.substr(done, end - done),
                                           {.add_special = false, .budget = &budget}));
    done = end;
  };
  append_tokens(tokens, tokenizer.leading_tokens());
  for (Attachment& item : media) {
    encode_to(item.offset);
    item.offset = tokens.size();
  }
  encode_to(text.size());
  append_tokens(tokens, tokenizer.trailing_tokens());
  return media;
}

MediaChunks insert_media(const model::Projector* projector, std::span<const Attachment> media,
                         PinnedRequest& request) {
  if (media.empty()) return {};
  ItemReader reader(projector, request.params.n_ctx);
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

MediaChunks read_chunks(const model::Projector* projector, const PinnedRequest& request) {
  ItemReader reader(projector, static_cast<int>(request.prompt.size()));
  for (const Media& media : request.media) reader.read(media);
  return std::move(reader.chunks);
}

}  // namespace lockstep::api
