// Dates as text, independent of the host's locale and time zone.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

/// The format of a time in JSON, such as 2025-01-31T08:00:00Z.
inline constexpr std::string_view kRfc3339 = "%Y-%m-%dT%H:%M:%SZ";

/// strftime in UTC and the C locale, whatever the host's are. `seconds` counts from 1970. The
/// format is a short one: its result must fit in 256 bytes.
std::string format_utc(std::string_view format, std::int64_t seconds);

}  // namespace lockstep
