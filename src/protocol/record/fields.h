// The second half of `verify`. The replay is written as a result by the code that wrote the saved
// one, and the two are compared field by field. So a new field of the result is checked without a
// change here, and only those that cannot be derived are named.

#pragma once

#include <optional>

#include "base/json.h"
#include "lockstep/generation.h"
#include "lockstep/verdict.h"

namespace lockstep::protocol {

/// The first place where two values differ, as a Mismatch of the kind `field`. The order of an
/// object's keys does not matter, and nor do digits beyond a float's precision, since programs
/// that read and write JSON change those.
std::optional<Mismatch> first_difference(const Json& saved, const Json& derived);

/// Holds each field of a saved result to what its replay gives, once the tokens have matched. It
/// sets the verdict's `mismatch` and `unchecked`.
///
/// `saved` lists the choices. In `result`, each choice that was cancelled ends where it did then.
void check_fields(const Json& saved, int format, const Generation& replay, const Result& result,
                  Verdict& verdict);

}  // namespace lockstep::protocol
