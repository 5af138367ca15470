#include "server/routes/embedding_response.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <memory>

namespace lockstep::server {
namespace {

// Vectors are written without JSON values, which would print each float as a double of 17 digits.

std::string float_list(std::span<const float> values) {
  return fmt::format("[{}]", fmt::join(values, ","));
}

/// Written out, so that a library without downloads needs no OpenSSL.
std::string base64_string(std::span<const float> values) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::span<const std::byte> bytes = std::as_bytes(values);
  std::string text = "\"";
  for (std::size_t at = 0; at < bytes.size(); at += 3) {
    const std::size_t count = std::min<std::size_t>(3, bytes.size() - at);
    unsigned group = 0;
    for (std::size_t i = 0; i < count; ++i) {
      group |= std::to_integer<unsigned>(bytes[at + i]) << (16 - 8 * i);
    }
    for (std::size_t i = 0; i < 4; ++i)
      text += i <= count ? kDigits[group >> (18 - 6 * i) & 63] : '=';
  }
  return text + '"';
}

LazyText embedding_item(Json fields, LazyText vectors, const Embedding& embedding) {
  LazyObject item(std::move(fields));
  item.set("embedding", std::move(vectors));
  if (embedding.truncated) item.fields()["truncated"] = true;
  return item.text();
}

}  // namespace

HttpResponse embeddings_response(const Call& call, std::vector<Embedding> embeddings,
                                 bool as_base64, std::uint64_t tokens) {
  const auto all = std::make_shared<const std::vector<Embedding>>(std::move(embeddings));
  const auto write_item = [all, as_base64](std::size_t index) {
    const Embedding& embedding = (*all)[index];
    return embedding_item(
        {{"object", "embedding"}, {"index", index}},
        as_base64 ? base64_string(embedding.values) : float_list(embedding.values), embedding);
  };
  const Context& context = call.context;
  LazyObject response(
      Json{{"object", "list"}, {"model", context.name_of(context.embedder().facts())}});
  response.set("data", lazy_array(all->size(), write_item));
  response.fields()["usage"] = {{"prompt_tokens", tokens}, {"total_tokens", tokens}};
  add_warnings(response.fields(), call.warnings());
  return {.body = response.text()};
}

HttpResponse native_embeddings_response(const Call& call, std::vector<Embedding> embeddings) {
  const auto all = std::make_shared<const std::vector<Embedding>>(std::move(embeddings));
  const auto write_item = [all, warnings = call.warnings()](std::size_t index) {
    const auto write_row = [all, index](std::size_t row) {
      return float_list((*all)[index].row(row));
    };
    Json fields = {{"index", index}};
    if (index == 0) add_warnings(fields, warnings);
    const Embedding& embedding = (*all)[index];
    return embedding_item(std::move(fields), lazy_array(embedding.rows(), write_row), embedding);
  };
  return {.body = lazy_array(all->size(), write_item)};
}

}  // namespace lockstep::server
