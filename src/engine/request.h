#pragma once

#include <string>
#include <vector>

#include "lockstep/params.h"
#include "lockstep/token.h"
#include "model/media.h"

namespace lockstep::engine {

struct Request {
  std::vector<Token> prompt;
  Params params;  // already layered over the flags and the model's defaults
  /// A chat parser takes the reasoning out of this text, so stop strings do not apply between the
  /// reasoning tags of `params`.
  bool reasoning_is_parsed = false;
  /// For each choice, the output of an earlier run of this request. While the output repeats it,
  /// it is the draft, as long as a step allows and whatever `params.draft` says.
  std::vector<std::vector<Token>> known_tokens;
  /// The chunks whose tokens the prompt holds, in order.
  std::vector<std::shared_ptr<const model::MediaChunk>> media;
  /// Requests of different tenants share no cached state and no draft history. It may be a secret.
  std::string tenant;
};

}  // namespace lockstep::engine
