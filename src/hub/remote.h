// The hub's API: listing a repository's files, and downloading one with retries and a checksum.
#pragma once

#include <chrono>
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

/// Where a blob lies until it is whole.
std::filesystem::path incomplete_name(std::filesystem::path blob);

/// Whether a file on disk has the size and the checksum of the hub's. False if the hub gives no
/// checksum. `working` is called while it reads, and may throw.
bool has_bytes_of(const std::filesystem::path& path, const RemoteFile& file,
                  const std::function<void()>& working);

/// One repository on the hub. A refusal is a not_found error; a failing network or server is io.
class Remote {
 public:
  /// With `waiting`, a rate limit is waited out for as long as the hub asks, up to 10 minutes in
  /// all. It is called ten times a second meanwhile, and may throw.
  explicit Remote(std::string repository, std::function<void()> waiting = {});

  /// `name` is a branch or a commit.
  Revision revision(std::string_view name = "main");
  RemoteFile describe(const std::string& commit, const std::string& name);

  /// Goes on from what `blob`.incomplete holds, and renames it once it is whole and verified.
  /// `progress` gets the bytes so far, and may throw. The caller holds the blob's lock.
  void download(const RemoteFile& file, const std::filesystem::path& blob,
                const std::function<void(std::uint64_t)>& progress);

 private:
  /// False if the response names no wait, or if this object does not wait.
  bool wait_as_asked(const HttpResponse& response, const std::function<void()>& waiting);
  [[noreturn]] void fail_with(const HttpResponse& response, std::string_view what) const;

  std::string repository_;
  HttpClient client_;
  std::function<void()> waiting_;
  std::chrono::seconds waited_{};
};

}  // namespace lockstep::hub
