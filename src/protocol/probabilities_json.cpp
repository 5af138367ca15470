#include "protocol/probabilities_json.h"

#include <fmt/ranges.h>

#include <memory>

#include "base/lazy_json.h"
#include "text/utf8_gate.h"

namespace lockstep::protocol {
namespace {

struct ProbabilityList {
  std::vector<TokenProbabilities> positions;
  Tokenizer tokenizer;
  bool post_sampling = false;

  /// A token's object, without its closing brace.
  std::string open_object(const TokenScore& score) const {
    const std::string_view piece = tokenizer.piece(score.token);
    const std::span bytes(reinterpret_cast<const std::uint8_t*>(piece.data()), piece.size());
    return fmt::format(R"({{"id":{},"token":{},"bytes":[{}],"{}":{})", score.token,
                       dump_json(text::to_valid_utf8(piece)), fmt::join(bytes, ","),
                       post_sampling ? "prob" : "logprob", dump_json(score.value));
  }
};

/// The alternatives are lazy too, since one position may list the whole vocabulary.
LazyText position_text(const std::shared_ptr<const ProbabilityList>& list, std::size_t index) {
  const TokenProbabilities& position = list->positions[index];
  const auto alternative = [list, index](std::size_t rank) {
    return list->open_object(list->positions[index].top[rank]) + '}';
  };
  return fmt::format(R"({},"{}":)", list->open_object(position.chosen),
                     list->post_sampling ? "top_probs" : "top_logprobs") +
         lazy_array(position.top.size(), alternative) + "}";
}

}  // namespace

LazyText probabilities_text(std::vector<TokenProbabilities> positions, Tokenizer tokenizer,
                            bool post_sampling) {
  const auto list = std::make_shared<const ProbabilityList>(
      ProbabilityList{std::move(positions), std::move(tokenizer), post_sampling});
  return lazy_array(list->positions.size(),
                    [list](std::size_t index) { return position_text(list, index); });
}

Json probabilities_json(std::span<const TokenProbabilities> positions, const Tokenizer& tokenizer,
                        bool post_sampling) {
  return parse_json(
      probabilities_text({positions.begin(), positions.end()}, tokenizer, post_sampling).str(),
      "the probabilities");
}

}  // namespace lockstep::protocol
