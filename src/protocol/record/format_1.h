// What is here only so that results in record format 1 still verify.

#pragma once

#include <optional>

#include "base/json.h"
#include "lockstep/generation.h"

namespace lockstep::protocol {

/// Changes the parameters of such a result so that they give its tokens again. It was generated
/// under other defaults, each of which is a setting today.
void upgrade_format_1(Params& params);

/// The fields of reply_fields() for a chat's result in format 1, which does not say how its output
/// was taken apart. They are the saved ones if any reply format that is built in gives those, and
/// otherwise the nearest that one gives. The ids of the calls cannot be derived, and are copied.
///
/// It returns nothing for calls that are all in the output, but in markup that no such format
/// has. The request then described a format of its own, which the result does not hold.
std::optional<Json> reply_fields_of_format_1(const Generation& replay, const Completion& completion,
                                             const Json& saved);

}  // namespace lockstep::protocol
