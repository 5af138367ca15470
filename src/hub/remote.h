// The hub's API: listing a repository's files, and downloading one with retries and a checksum.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "hub/http.h"

namespace lockstep::hub {

/// Every string from the server is checked to be safe as part of a path.
struct Revision {
  std::string commit;
  std::vector<std::string> files;
};

struct RemoteFile {
  std::string name;
  std::string url;
  std::string etag;  // its SHA-256 or its git object id, and its name among the blobs
  std::uint64_t size = 0;
};

/// One repository on the hub. A refusal is a not_found error; a failing network or server is io.
class Remote {
 public:
  explicit Remote(std::string repository);

  /// `name` is a branch or a commit.
  Revision revision(std::string_view name = "main");
  RemoteFile describe(const std::string& commit, const std::string& name);

  /// Goes on from what `blob`.incomplete holds, and renames it once it is whole and verified.
  /// `progress` gets the bytes so far, and may throw. The caller holds the blob's lock.
  void download(const RemoteFile& file, const std::filesystem::path& blob,
                const std::function<void(std::uint64_t)>& progress);

 private:
  [[noreturn]] void fail_with(const HttpResponse& response, std::string_view what) const;

  std::string repository_;
  HttpClient client_;
};

}  // namespace lockstep::hub
