#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply/reply_format.h"

namespace lockstep::chat {

/// The format of a model that has none of its own. Its prompt explains it.
constexpr std::string_view kGenericFormat = "generic";

/// Another name is an invalid_argument error that lists the known ones.
const ReplyFormat& format_named(std::string_view name);

std::vector<std::string> known_format_names();

/// `evidence` is a template's source, and a call as it renders one.
const ReplyFormat& recognise_format(std::string_view evidence);

/// Tags for thinking that are not tied to a format of calls.
std::span<const ReasoningTags> known_reasoning_tags();

}  // namespace lockstep::chat
