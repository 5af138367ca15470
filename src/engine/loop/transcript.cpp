#include "engine/loop/transcript.h"

#include <algorithm>

#include "tokenizer/vocabulary.h"

namespace lockstep::engine {

TokenRenderer::TokenRenderer(const tokenizer::Tokenizer& tokenizer, const Params& params)
    : tokenizer_(tokenizer), show_control_(params.special) {
  for (const std::string& text : *params.preserved_tokens) {
    const std::vector<Token> tokens = tokenizer.encode(text, {.add_special = false});
    if (tokens.size() == 1) preserved_.push_back(tokens.front());
  }
  std::ranges::sort(preserved_);
}

std::string_view TokenRenderer::piece(Token token) const {
  const bool hidden = is_control(tokenizer_.kind(token)) && !show_control_ && !preserved(token);
  return hidden || tokenizer_.is_end(token) ? std::string_view() : tokenizer_.piece(token);
}

bool TokenRenderer::is_marker(Token token) const {
  const tokenizer::TokenKind kind = tokenizer_.kind(token);
  return is_control(kind) || kind == tokenizer::TokenKind::user_defined || preserved(token);
}

bool TokenRenderer::preserved(Token token) const {
  return std::ranges::binary_search(preserved_, token);
}

Transcript::Transcript(text::StopMatcher stops) : stops_(std::move(stops)) {
  gated_.reserve(kUsualPieceBytes);
  matched_.reserve(kUsualPieceBytes);
}

std::optional<std::size_t> Transcript::push(Token token, const TokenRenderer& renderer, Stops stops,
                                            Output& out) {
  const std::string_view piece = renderer.piece(token);
  gate_.push(piece, gated_);
  if (!piece.empty() && renderer.is_marker(token) && gated_.ends_with(piece)) {
    const std::size_t end = matched_.size() + stops_.held().size() + gated_.size();
    markers_.push_back({.token = token, .offset = end - piece.size(), .size = piece.size()});
  }
  const std::optional<std::size_t> stop = match_gated(stops);
  hand_over(stop ? Ending::yes : Ending::no, out);
  if (stop) gate_ = {};
  return stop;
}

std::optional<std::size_t> Transcript::finish(Output& out) {
  gate_.finish(gated_);
  const std::optional<std::size_t> stop = match_gated(Stops::apply);
  stops_.finish(matched_);
  hand_over(Ending::yes, out);
  return stop;
}

std::optional<std::size_t> Transcript::match_gated(Stops stops) {
  std::optional<std::size_t> stop;
  if (stops == Stops::apply) {
    stop = stops_.push(gated_, matched_);
  } else {
    stops_.finish(matched_);
    matched_ += gated_;
  }
  gated_.clear();
  return stop;
}

void Transcript::hand_over(Ending ending, Output& out) {
  std::size_t size = matched_.size();
  auto marker = markers_.begin();
  for (; marker != markers_.end() && marker->offset + marker->size <= size; ++marker) {
    out.markers.push_back({marker->token, out.text.size() + marker->offset, marker->size});
  }
  // What a stop string leaves of a marker is ordinary text.
  markers_.erase(markers_.begin(), ending == Ending::yes ? markers_.end() : marker);
  if (!markers_.empty()) size = std::min(size, markers_.front().offset);
  for (Marker& waiting : markers_) waiting.offset -= size;
  out.text.append(matched_, 0, size);
  matched_.erase(0, size);
}

}  // namespace lockstep::engine
