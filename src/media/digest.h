// The digests that stand for an image or a sound in a list of tokens.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "lockstep/token.h"

namespace lockstep::media {

/// SHA-256. Requests share a cache, so nobody may be able to forge an image with another's digest.
using Digest = std::array<std::uint32_t, 8>;

/// Of what `parent` stands for, some numbers, and bytes.
Digest digest_of(const Digest& parent, std::initializer_list<std::uint64_t> numbers,
                 std::span<const std::byte> bytes = {});

/// Each token holds 30 bits of the digest.
std::vector<Token> tokens_of(const Digest& digest, std::size_t count);

}  // namespace lockstep::media
