#include "hub/remote.h"

#include <openssl/evp.h>
#include <openssl/types.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "formats/stored_tensor.h"
#include "hub/text.h"
#include "os/entry.h"
#include "os/file.h"
#include "os/shared_file.h"

namespace lockstep::hub {
namespace {

/// Hashes bytes in the way that a file's ETag was made, if that is a hash.
class Checksum {
 public:
  explicit Checksum(const RemoteFile& expected);

  bool is_known() const { return digest_ != nullptr; }
  void add(std::string_view bytes);
  void add(const File& file, const std::function<void()>& working);
  /// Whether the bytes give the ETag, or no check is possible. It ends the hashing.
  bool is_right();

 private:
  std::string etag_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> digest_{nullptr, EVP_MD_CTX_free};
};

Checksum::Checksum(const RemoteFile& expected) : etag_(expected.etag) {
  const bool is_git_object = is_hex(etag_, 40);
  if (!is_git_object && !is_hex(etag_, 64)) return;
  digest_.reset(EVP_MD_CTX_new());
  if (!digest_ ||
      EVP_DigestInit_ex(digest_.get(), is_git_object ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail(ErrorKind::io, "OpenSSL cannot compute the checksum of {}", expected.name);
  }
  if (is_git_object) add(fmt::format("blob {}{}", expected.size, '\0'));
}

void Checksum::add(std::string_view bytes) {
  if (is_known()) EVP_DigestUpdate(digest_.get(), bytes.data(), bytes.size());
}

void Checksum::add(const File& file, const std::function<void()>& working) {
  std::string piece;
  for (std::uint64_t done = 0; done < file.size(); done += piece.size()) {
    working();
    piece.resize(std::min<std::uint64_t>(file.size() - done, 1 << 20));
    file.read_at(done, std::as_writable_bytes(std::span(piece)));
    add(piece);
  }
}

bool Checksum::is_right() {
  if (!is_known()) return true;
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned length = 0;
  EVP_DigestFinal_ex(digest_.get(), digest, &length);
  std::string hex;
  for (unsigned i = 0; i < length; ++i) hex += fmt::format("{:02x}", digest[i]);
  return hex == etag_;
}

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
  RemoteFile expected_;
  std::filesystem::path blob_;
  ResumableFile file_;
  Checksum checksum_;
};

PartialBlob::PartialBlob(RemoteFile expected, std::filesystem::path blob)
    : expected_(std::move(expected)),
      blob_(std::move(blob)),
      file_(incomplete_name(blob_)),
      checksum_(expected_) {
  if (!checksum_.is_known()) {
    notify(LogLevel::warning, "the hub gives no checksum for {}, so only its size is checked",
           expected_.name);
  }
  if (size() > expected_.size) file_.clear();
  checksum_.add(File(incomplete_name(blob_)), [] {});
}

void PartialBlob::append(std::string_view bytes) {
  if (bytes.size() > expected_.size - size()) {
    clear();
    fail(ErrorKind::io, "the download of {} is longer than its {} bytes", expected_.name,
         expected_.size);
  }
  file_.append(std::as_bytes(std::span(bytes)));
  checksum_.add(bytes);
}

void PartialBlob::clear() {
  file_.clear();
  checksum_ = Checksum(expected_);
}

bool PartialBlob::finish() {
  if (!checksum_.is_right()) {
    clear();
    return false;
  }
  file_.finish_as(blob_);
  return true;
}

constexpr std::size_t kMaxListingBytes = 32 << 20;
constexpr long kTooManyRequests = 429;
constexpr std::chrono::seconds kMaxRateLimitWait{600};  // two of the hub's periods

// Whether a retry may succeed. A failure to connect is not retried, so that a machine that is
// offline gets its error at once.
bool is_transient(const HttpResponse& response) {
  return response.status == kTooManyRequests || response.status >= 500 ||
         (response.was_sent && !response.failure.empty());
}

// Waits a little longer each time, and then gives up.
class Retries {
 public:
  bool wait() {
    if (used_ == 4) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(100 << used_++));
    return true;
  }

 private:
  int used_ = 0;
};

// The hub describes a large file in the redirect to its storage.
bool has_linked_metadata(const HttpResponse& response) {
  return !response.header("X-LINKED-ETAG").empty() && !response.header("X-LINKED-SIZE").empty();
}

Revision parse_revision(std::string_view text, const std::string& source) {
  const Json info = parse_json(text, source, ErrorKind::io);
  const auto commit = info.find("sha");
  const auto siblings = info.find("siblings");
  if (commit == info.end() || !commit->is_string() || !is_hex(commit->get<std::string>(), 40) ||
      siblings == info.end() || !siblings->is_array()) {
    fail(ErrorKind::io, "{} lacks a valid commit or list of files", source);
  }
  Revision revision{.commit = commit->get<std::string>()};
  for (const Json& sibling : *siblings) {
    const auto name = sibling.find("rfilename");
    if (name != sibling.end() && name->is_string() &&
        formats::is_inner_path(name->get<std::string>())) {
      revision.files.push_back(name->get<std::string>());
    }
  }
  return revision;
}

}  // namespace

std::filesystem::path incomplete_name(std::filesystem::path blob) { return blob += ".incomplete"; }

bool has_bytes_of(const std::filesystem::path& path, const RemoteFile& file,
                  const std::function<void()>& working) {
  const File copy(path);
  Checksum checksum(file);
  if (copy.size() != file.size || !checksum.is_known()) return false;
  checksum.add(copy, working);
  return checksum.is_right();
}

Remote::Remote(std::string repository, std::function<void()> waiting)
    : repository_(std::move(repository)), client_(read_settings()), waiting_(std::move(waiting)) {}

bool Remote::wait_as_asked(const HttpResponse& response, const std::function<void()>& waiting) {
  using namespace std::chrono_literals;
  const std::optional<std::chrono::seconds> asked = response.asked_wait();
  if (response.status != kTooManyRequests || !asked || !waiting_) return false;
  // At least a second, so that the limit also bounds the number of attempts.
  const std::chrono::seconds wait = std::max(*asked, 1s);
  const std::string_view advice =
      client_.settings().token.empty() ? "; HF_TOKEN may raise the hub's limit" : "";
  if (waited_ + wait > kMaxRateLimitWait) {
    fail(ErrorKind::io,
         "cannot fetch {}: {} answered HTTP 429 and asks for a wait of {} s, and the limit for one "
         "model is {} s in all{}",
         repository_, response.host, wait.count(), kMaxRateLimitWait.count(), advice);
  }
  notify(LogLevel::warning, "{} has had too many requests; waiting {} s as it asks{}",
         response.host, wait.count(), advice);
  waited_ += wait;
  const auto end = std::chrono::steady_clock::now() + wait;
  while (std::chrono::steady_clock::now() < end) {
    waiting();
    std::this_thread::sleep_for(100ms);
  }
  return true;
}

void Remote::fail_with(const HttpResponse& response, std::string_view what) const {
  if (!response.failure.empty()) {
    fail(ErrorKind::io, "cannot fetch {} of {} from {}: {}", what, repository_, response.host,
         response.failure);
  }
  const std::string_view reason = response.header("X-ERROR-MESSAGE");
  const std::string answer = fmt::format("{} answered HTTP {} for {}{}{:.300}", response.host,
                                         response.status, what, reason.empty() ? "" : ": ", reason);
  const std::string_view advice = client_.settings().token.empty()
                                      ? "set HF_TOKEN"
                                      : "check that the token is valid and has access";
  if (response.header("X-ERROR-CODE") == "GatedRepo") {
    fail(ErrorKind::not_found, "{} is gated: accept its terms on its page, and {} ({})",
         repository_, advice, answer);
  }
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    fail(
        ErrorKind::not_found,
        "{} is neither a local path nor a model that the hub will serve; if it is private, {} ({})",
        repository_, advice, answer);
  }
  fail(ErrorKind::io, "cannot fetch {}: {}", repository_, answer);
}

Revision Remote::revision(std::string_view name) {
  std::string body;
  const HttpRequest request{.url = fmt::format("{}/api/models/{}/revision/{}",
                                               client_.settings().endpoint, repository_, name),
                            .timeout_s = client_.settings().metadata_timeout_s,
                            .receive = [&](const HttpResponse&, std::string_view bytes) {
                              if (body.append(bytes).size() > kMaxListingBytes) {
                                fail(ErrorKind::limit_exceeded,
                                     "the listing of {} is larger than the limit of {} bytes",
                                     repository_, kMaxListingBytes);
                              }
                            }};
  for (Retries retries;; body.clear()) {
    const HttpResponse response = client_.send(request);
    if (response.is_success()) return parse_revision(body, "the hub's listing of " + repository_);
    // The hub refuses a stale token even for a public repository.
    if (response.status == 401 && !client_.settings().token.empty()) {
      Settings anonymous = client_.settings();
      anonymous.token.clear();
      HttpClient client(std::move(anonymous));
      body.clear();
      if (client.send(request).is_success()) {
        notify(LogLevel::warning, "the hub refuses the access token, so {} is fetched without it",
               repository_);
        client_ = std::move(client);
        return parse_revision(body, "the hub's listing of " + repository_);
      }
    }
    if (wait_as_asked(response, waiting_)) continue;
    if (!is_transient(response) || !retries.wait()) fail_with(response, "the list of files");
  }
}

RemoteFile Remote::describe(const std::string& commit, const std::string& name) {
  RemoteFile file{.name = name,
                  .url = fmt::format("{}/{}/resolve/{}/{}", client_.settings().endpoint,
                                     repository_, commit, escape_path(name))};
  std::string etag;  // the hub's, since storage that it redirects to has others
  const HttpRequest request{.url = file.url,
                            .timeout_s = client_.settings().metadata_timeout_s,
                            .is_enough = [&](const HttpResponse& redirect) {
                              if (etag.empty()) etag = redirect.header("X-LINKED-ETAG");
                              return has_linked_metadata(redirect);
                            }};
  HttpResponse response = client_.send(request);
  for (Retries retries;
       !response.is_success() && !(response.status / 100 == 3 && has_linked_metadata(response));) {
    if (!wait_as_asked(response, waiting_) && (!is_transient(response) || !retries.wait())) {
      fail_with(response, name);
    }
    response = client_.send(request);
  }

  if (etag.empty()) etag = response.header("X-LINKED-ETAG");
  if (etag.empty()) etag = response.header("ETAG");
  file.etag = trim(std::string_view(etag).substr(etag.starts_with("W/") ? 2 : 0), "\"");
  auto size = parse_count(response.header("X-LINKED-SIZE"));
  if (!size) size = parse_count(response.header("CONTENT-LENGTH"));
  if (!size || !is_word(file.etag, "-_") || !is_entry_name(file.etag) || file.etag.size() > 128) {
    fail(ErrorKind::io, "{} gives no valid ETag and size for {} of {}", response.host, name,
         repository_);
  }
  file.size = *size;
  return file;
}

void Remote::download(const RemoteFile& file, const std::filesystem::path& blob,
                      const std::function<void(std::uint64_t)>& progress) {
  PartialBlob partial(file, blob);
  bool has_old_bytes = partial.size() > 0;
  std::uint64_t furthest = partial.size();
  for (Retries retries;;) {
    if (partial.size() == file.size) {
      if (partial.finish()) return;
      if (!std::exchange(has_old_bytes, false)) {
        fail(ErrorKind::io, "the download of {} of {} does not match its checksum {}", file.name,
             repository_, file.etag);
      }
      furthest = 0;
    }
    bool is_first_piece = true;
    HttpResponse response =
        client_.send({.url = file.url,
                      .timeout_s = client_.settings().download_timeout_s,
                      .from_byte = partial.size(),
                      .receive =
                          [&](const HttpResponse& head, std::string_view bytes) {
                            // A server may ignore the range and send everything.
                            if (std::exchange(is_first_piece, false) && head.status != 206)
                              partial.clear();
                            partial.append(bytes);
                            progress(partial.size());
                          },
                      .waiting = [&] { progress(partial.size()); }});
    if (partial.size() == file.size) continue;

    if (wait_as_asked(response, [&] { progress(partial.size()); })) continue;
    if (response.is_success()) {
      response.failure = fmt::format("it ended at {} of {} bytes", partial.size(), file.size);
    }
    if (partial.size() > furthest) retries = {};
    furthest = std::max(furthest, partial.size());
    if (!is_transient(response) || !retries.wait()) fail_with(response, file.name);
    notify(LogLevel::info, "resuming {} at byte {}", file.name, partial.size());
  }
}

}  // namespace lockstep::hub
