// A command-line program's standard input, and what it can learn about that without reading it.

#pragma once

#include <chrono>
#include <optional>
#include <string_view>

namespace lockstep {

/// What a shell takes after a command, to give that no input.
extern const char* const kNoInputRedirection;

/// Nothing at the end. A pipe or file gives its exact bytes, and the Windows console gives UTF-8.
/// An error calls the input `what`.
std::optional<char> read_stdin_byte(std::string_view what);

/// Whether standard input is a pipe, a socket or a regular file. It is none of these if it is a
/// terminal, a device such as /dev/null, or closed.
bool stdin_is_redirected();

/// Whether a person typed this process after a `|` at a shell's prompt, and is waiting for it.
bool is_in_typed_pipeline();

/// Waits until a read of standard input would not block, because it has bytes or has ended. Returns
/// false if `timeout` passes first.
bool wait_for_stdin(std::optional<std::chrono::milliseconds> timeout);

/// Whether a redirected standard input has bytes that nothing has read.
bool stdin_has_unread_bytes();

}  // namespace lockstep
