// The built-in reply formats, and the signs by which a chat template shows which one it uses.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply/format.h"

namespace lockstep::chat {

/// The format of a model that has none of its own. Its prompt explains it.
constexpr std::string_view kGenericFormat = "generic";

/// Another name is an invalid_argument error that lists the known ones.
const ReplyFormat& format_named(std::string_view name);

/// The format that a name or a JSON description stands for.
ReplyFormat format_from_text(std::string_view name_or_description);

std::vector<std::string> known_format_names();

/// The likeliest first. `evidence` is a template's source, and a call as it renders one.
std::vector<const ReplyFormat*> formats_with_signs_in(std::string_view evidence);

/// Tags for thinking that are not tied to a format of calls.
std::span<const ReasoningTags> known_reasoning_tags();

}  // namespace lockstep::chat
