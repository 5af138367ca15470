#pragma once

#include <openssl/types.h>

#include <memory>
#include <string_view>

#include "hub/remote.h"
#include "os/shared_file.h"

namespace lockstep::hub {

/// A download in progress, hashed as it arrives. It starts with what an earlier run left.
class PartialBlob {
 public:
  PartialBlob(RemoteFile expected, std::filesystem::path blob);

  std::uint64_t size() const { return file_.size(); }

  /// Growing past the expected size is an error.
  void append(std::string_view bytes);
  void clear();

  /// Becomes the blob if the hash is right. Otherwise it is cleared, and the result is false.
  bool finish();

 private:
  void start_hash();
  void hash(std::string_view bytes);

  RemoteFile expected_;
  std::filesystem::path blob_;
  ResumableFile file_;
  const EVP_MD* algorithm_ = nullptr;  // none if the ETag is not a hash
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> digest_;
};

}  // namespace lockstep::hub
