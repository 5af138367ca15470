// Dates as text, independent of the system, and of the host's locale and time zone.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

/// The format of a time in JSON, such as 2025-01-31T08:00:00Z.
inline constexpr std::string_view kRfc3339 = "%Y-%m-%dT%H:%M:%SZ";

/// What glibc's strftime gives in UTC and the C locale. `seconds` counts from 1970.
///
/// Chat templates put dates in prompts, and each system's strftime has directives and flags of its
/// own, so using that would make the tokens depend on the system.
std::string format_utc(std::string_view format, std::int64_t seconds);

}  // namespace lockstep
