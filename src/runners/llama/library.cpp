#include "runners/llama/library.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "os/environment.h"
#include "os/file.h"
#include "os/shared_library.h"
#include "runners/llama/model_file.h"

namespace lockstep::llama {
namespace {

constexpr std::size_t kErrorsKept = 2;  // later ones only pass the failure on
constexpr std::size_t kMaxLineBytes = 400;

thread_local Watch* current_watch = nullptr;

void on_log(ggml_log_level level, const char* text, void* /*user_data*/) noexcept {
  std::string_view line = std::string_view(text).substr(0, kMaxLineBytes);
  line = line.substr(0, line.find_last_not_of(" .\n") + 1);
  line = line.substr(0, valid_utf8_length(line));
  if (line.empty() || (current_watch != nullptr && !current_watch->take(level, line))) return;
  if (level != GGML_LOG_LEVEL_DEBUG) notify(LogLevel::debug, "libllama: {}", line);
}

// ggml aborts when this returns. Its loaders assert on what a file says, so we leave by throwing.
void on_failed_assertion(const char* message) {
  if (current_watch != nullptr && current_watch->mode() != Watch::Mode::computing) {
    fail(ErrorKind::invalid_file, "a check failed in libllama: {}", message);
  }
  notify(LogLevel::warning, "libllama is ending the process: {}", message);
}

std::filesystem::path library_path(std::string_view name) {
  const std::filesystem::path folder =
      environment_variable("LOCKSTEP_LLAMA_DIR").value_or(LOCKSTEP_LLAMA_FOLDER);
  return folder / fmt::format("{}{}", name, LOCKSTEP_LIBRARY_SUFFIX);
}

[[noreturn]] void fail_as_other_build(const std::filesystem::path& path, std::string_view reason) {
  fail(ErrorKind::unsupported,
       "{} is not from the build of llama.cpp that Lockstep was compiled for (commit {}): {}. Set "
       "LOCKSTEP_LLAMA_DIR to that build's folder, or build Lockstep again",
       path.string(), build_commit(), reason);
}

#define FUNCTION_IN(library, name) reinterpret_cast<decltype(&(name))>((library).symbol(#name))

/// llama.cpp's structs change from build to build, and its files' names do not.
void check_commit(const SharedLibrary& library, const std::filesystem::path& path) {
  std::string_view commit;
  try {
    commit = FUNCTION_IN(library, ggml_commit)();
  } catch (const Error& error) {
    fail_as_other_build(path, error.what());
  }
  if (commit != build_commit()) fail_as_other_build(path, fmt::format("its commit is {}", commit));
}

SharedLibrary open_library(std::string_view name) {
  try {
    return SharedLibrary(library_path(name));
  } catch (const Error& error) {
    fail(ErrorKind::unsupported,
         "{} cannot be opened ({}); set LOCKSTEP_LLAMA_DIR to its folder, or {}", name,
         error.what(), kHowToInstall);
  }
}

SharedLibrary start_libmtmd() {
  const SharedLibrary library = open_library("libmtmd");
  check_commit(library, library_path("libmtmd"));
  return library;
}

SharedLibrary start_libllama() {
  const SharedLibrary library = open_library("libllama");
  const std::filesystem::path path = library_path("libllama");
  check_commit(library, path);
  // This is 0 if the commit alone identifies the build.
  constexpr std::uint64_t expected_bytes = LOCKSTEP_LLAMA_BYTES;
  if (const std::uint64_t bytes = File(path).size();
      expected_bytes != 0 && bytes != expected_bytes) {
    fail_as_other_build(path, fmt::format("it has {} bytes, not {}", bytes, expected_bytes));
  }
  route_log(FUNCTION_IN(library, llama_log_set));
  FUNCTION_IN(library, ggml_set_abort_callback)(on_failed_assertion);
  if (const char* backends = LOCKSTEP_LLAMA_BACKENDS; *backends != '\0') {
    FUNCTION_IN(library, ggml_backend_load_all_from_path)(backends);
  }
  FUNCTION_IN(library, llama_backend_init)();
  return library;
}

}  // namespace

void* find_symbol(Library library, const char* name) {
  static const SharedLibrary llama = start_libllama();
  if (library == Library::llama) return llama.symbol(name);
  static const SharedLibrary mtmd = start_libmtmd();
  return mtmd.symbol(name);
}

void require_library() { LLAMA_CALL(ggml_commit); }

std::string_view build_commit() { return LOCKSTEP_LLAMA_COMMIT; }

void route_log(void (*set_callback)(ggml_log_callback, void*)) { set_callback(on_log, nullptr); }

Watch::Watch(Mode mode) : mode_(mode), outer_(std::exchange(current_watch, this)) {}

Watch::~Watch() { current_watch = outer_; }

std::string Watch::errors() const {
  return errors_.empty() ? "it gave no reason" : fmt::to_string(fmt::join(errors_, "; "));
}

bool Watch::take(ggml_log_level level, std::string_view line) {
  if (level == GGML_LOG_LEVEL_ERROR && errors_.size() < kErrorsKept) {
    // Each line starts with the name of a function.
    const std::size_t name_end = line.find(": ");
    errors_.emplace_back(name_end < line.find(' ') ? line.substr(name_end + 2) : line);
  }
  if (mode_ != Mode::probing) return outer_ == nullptr || outer_->take(level, line);
  lines_.emplace_back(line);
  return false;
}

}  // namespace lockstep::llama
