#pragma once

#include "server/body.h"

namespace lockstep::server {

/// Rewrites a request to /v1/messages as one to /v1/chat/completions.
void translate_anthropic_request(Body& body);

}  // namespace lockstep::server
