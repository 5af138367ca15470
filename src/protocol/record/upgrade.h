#pragma once

#include "lockstep/params.h"

namespace lockstep::protocol {

/// Changes the parameters of a result in record format 1 so that they give its tokens again.
void upgrade_format_1(Params& params);

}  // namespace lockstep::protocol
