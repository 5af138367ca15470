#pragma once

#include "base/json.h"
#include "sampling/param_rows.h"

namespace lockstep::sampling {

/// Sets one parameter. A value of the wrong type or out of range is an error.
void read_param(const ParamRow& row, const Json& value, Params& params);

Json write_param(const ParamRow& row, const Params& params);

}  // namespace lockstep::sampling
