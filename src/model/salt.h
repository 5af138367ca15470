// A salt keeps apart the state of sequences that have the same tokens but must not be shared.
//
// Whatever is kept for later requests (cached state, state files, draft history) is filed under
// the request's salt, and only a request with the same salt can find it.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/hash.h"

namespace lockstep::model {

using Salt = std::uint64_t;

/// The salt of the default tenant without LoRA adapters.
inline constexpr Salt kNoSalt = 0;

/// Mixes one more ingredient into a salt, such as the tenant's name under the label "tenant". An
/// empty value changes nothing, so state that was stored without this ingredient is still found.
inline Salt add_to_salt(Salt salt, std::string_view label, std::string_view value) {
  return value.empty() ? salt : hash_text(value, hash_text(label, salt));
}

}  // namespace lockstep::model
