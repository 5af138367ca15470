// Reads multipart/form-data (RFC 7578), in which clients upload a file, as the JSON body that says
// the same.
#pragma once

#include <string_view>

#include "base/json_reader.h"

namespace lockstep::protocol {

/// `content_type` is the request's header. A transport without headers leaves it empty, and the
/// first line of a form then gives its boundary. A body that is no form is read as JSON.
///
/// The field `file` becomes base 64, and a name that ends with [] a list. A value that spells a
/// number, true or false becomes that, unless its name is one of `texts`. An empty one is unset.
JsonReader parse_form_or_body(std::string_view body, std::string_view content_type,
                              JsonReader::Names texts);

}  // namespace lockstep::protocol
