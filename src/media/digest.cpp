#include "media/digest.h"

#ifndef LOCKSTEP_NO_MEDIA
#include <openssl/evp.h>
#endif

#include <limits>
#include <memory>

#include "base/error.h"

namespace lockstep::media {

#ifdef LOCKSTEP_NO_MEDIA
Digest digest_of(const Digest&, std::initializer_list<std::uint64_t>, std::span<const std::byte>) {
  fail(ErrorKind::unsupported,
       "this build reads no images or sounds, since it was made without LOCKSTEP_MEDIA");
}
#else
Digest digest_of(const Digest& parent, std::initializer_list<std::uint64_t> numbers,
                 std::span<const std::byte> bytes) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  const auto add = [&](std::span<const std::byte> more) {
    return EVP_DigestUpdate(context.get(), more.data(), more.size()) == 1;
  };
  Digest digest{};
  if (!context || EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) != 1 ||
      !add(std::as_bytes(std::span(parent))) || !add(std::as_bytes(std::span(numbers))) ||
      !add(bytes) ||
      EVP_DigestFinal_ex(context.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr) !=
          1) {
    fail(ErrorKind::out_of_memory, "OpenSSL cannot compute a SHA-256 sum");
  }
  return digest;
}
#endif

std::vector<Token> tokens_of(const Digest& digest, std::size_t count) {
  constexpr std::size_t kValues = std::size_t{1} << 30;
  std::vector<Token> tokens(count);
  for (std::size_t i = 0; i < count; ++i) {
    // With `i`, so that the digest's repeats do not look like repeated text to a drafter.
    const auto value = static_cast<Token>((digest[i % digest.size()] + i) % kValues);
    tokens[i] = std::numeric_limits<Token>::min() + value;
  }
  return tokens;
}

}  // namespace lockstep::media
