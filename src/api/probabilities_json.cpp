#include "api/probabilities_json.h"

#include <nlohmann/json.hpp>

#include "text/utf8_gate.h"

namespace lockstep::api {

Json probabilities_json(std::span<const TokenProbabilities> positions, const Tokenizer& tokenizer,
                        bool post_sampling) {
  const auto score_json = [&](const TokenScore& score) {
    const std::string_view piece = tokenizer.piece(score.token);
    return Json{{"id", score.token},
                {"token", text::to_valid_utf8(piece)},
                {"bytes", std::vector<std::uint8_t>(piece.begin(), piece.end())},
                {post_sampling ? "prob" : "logprob", score.value}};
  };
  const char* top_name = post_sampling ? "top_probs" : "top_logprobs";
  Json list = Json::array();
  for (const TokenProbabilities& position : positions) {
    Json& top = list.emplace_back(score_json(position.chosen))[top_name] = Json::array();
    for (const TokenScore& score : position.top) top.push_back(score_json(score));
  }
  return list;
}

}  // namespace lockstep::api
