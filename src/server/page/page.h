// The web page at /, which the build makes from the other files of this folder.

#pragma once

#include <string_view>

namespace lockstep::server {

/// The chat page: one UTF-8 document that holds its own style and script.
std::string_view page_html();

/// The page's Content-Security-Policy. It allows that style and script, and requests to the server
/// that sent the page.
std::string_view page_content_security_policy();

}  // namespace lockstep::server
