#include "hub/partial_blob.h"

#include <openssl/evp.h>

#include "base/error.h"
#include "base/log.h"
#include "hub/text.h"
#include "os/file.h"

namespace lockstep::hub {
namespace {

std::filesystem::path incomplete_name(std::filesystem::path blob) { return blob += ".incomplete"; }

}  // namespace

PartialBlob::PartialBlob(RemoteFile expected, std::filesystem::path blob)
    : expected_(std::move(expected)),
      blob_(std::move(blob)),
      file_(incomplete_name(blob_)),
      digest_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (is_hex(expected_.etag, 64)) algorithm_ = EVP_sha256();
  if (is_hex(expected_.etag, 40)) algorithm_ = EVP_sha1();
  if (algorithm_ == nullptr) {
    notify(LogLevel::warning, "the hub gives no checksum for {}, so only its size is checked",
           expected_.name);
  }
  if (size() > expected_.size) file_.clear();
  start_hash();

  const File earlier(incomplete_name(blob_));
  std::string piece;
  for (std::uint64_t done = 0; done < size(); done += piece.size()) {
    piece.resize(std::min<std::uint64_t>(size() - done, 1 << 20));
    earlier.read_at(done, std::as_writable_bytes(std::span(piece)));
    hash(piece);
  }
}

void PartialBlob::start_hash() {
  if (algorithm_ == nullptr) return;
  if (!digest_ || EVP_DigestInit_ex(digest_.get(), algorithm_, nullptr) != 1) {
    fail(ErrorKind::io, "OpenSSL cannot compute the checksum of {}", expected_.name);
  }
  if (is_hex(expected_.etag, 40))
    hash(fmt::format("blob {}{}", expected_.size, '\0'));  // as git does
}

void PartialBlob::hash(std::string_view bytes) {
  if (algorithm_ != nullptr) EVP_DigestUpdate(digest_.get(), bytes.data(), bytes.size());
}

void PartialBlob::append(std::string_view bytes) {
  if (bytes.size() > expected_.size - size()) {
    clear();
    fail(ErrorKind::io, "the download of {} is longer than its {} bytes", expected_.name,
         expected_.size);
  }
  file_.append(std::as_bytes(std::span(bytes)));
  hash(bytes);
}

void PartialBlob::clear() {
  file_.clear();
  start_hash();
}

bool PartialBlob::finish() {
  if (algorithm_ != nullptr) {
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    EVP_DigestFinal_ex(digest_.get(), digest, &length);
    std::string hex;
    for (unsigned i = 0; i < length; ++i) hex += fmt::format("{:02x}", digest[i]);
    if (hex != expected_.etag) {
      clear();
      return false;
    }
  }
  file_.finish_as(blob_);
  return true;
}

}  // namespace lockstep::hub
