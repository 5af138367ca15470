// libllama and libmtmd, opened on first use, so that a machine without them runs all the rest.
#pragma once

#include <llama.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::llama {

enum class Library { llama, mtmd };

/// A library that is absent, or is not the build whose headers were compiled, is an `unsupported`
/// error that says how to get it.
void* find_symbol(Library library, const char* name);

#define LOCKSTEP_FUNCTION_OF(library, name)                                                        \
  ([] {                                                                                            \
    static const auto function = reinterpret_cast<decltype(&(name))>(find_symbol(library, #name)); \
    return function;                                                                               \
  }())

/// A function of libllama or ggml, as in `LLAMA_CALL(llama_n_ctx)(context)`.
#define LLAMA_CALL(name) LOCKSTEP_FUNCTION_OF(::lockstep::llama::Library::llama, name)
#define MTMD_CALL(name) LOCKSTEP_FUNCTION_OF(::lockstep::llama::Library::mtmd, name)

/// What one of the libraries made, with the function that frees it.
template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

/// The commit of llama.cpp that is loaded.
std::string_view build_commit();

/// Sends a library's log to ours, at the debug level, and to the thread's Watch.
void route_log(void (*set_callback)(ggml_log_callback, void*));

/// Collects what the libraries log on this thread, which is all that they say of a failure.
class Watch {
 public:
  enum class Mode {
    loading,    // a failed assertion of theirs throws, instead of ending the process
    probing,    // the same, and the log goes to lines() alone, that of inner watches too
    computing,  // no exception could leave their threads' parallel regions
  };

  explicit Watch(Mode mode = Mode::loading);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  Mode mode() const { return mode_; }
  /// The first few, on one line.
  std::string errors() const;
  const std::vector<std::string>& lines() const { return lines_; }

  /// Returns whether the line should go to our log too.
  bool take(ggml_log_level level, std::string_view line);

 private:
  Mode mode_;
  Watch* outer_;
  std::vector<std::string> errors_;
  std::vector<std::string> lines_;
};

}  // namespace lockstep::llama
