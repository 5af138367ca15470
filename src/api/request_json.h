#pragma once

#include "base/json.h"
#include "lockstep/request.h"

namespace lockstep::api {

/// The body of a request to /infill.
Request read_infill_request(const Json& body);

}  // namespace lockstep::api
