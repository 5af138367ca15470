// What the tests need of the operating system. Each system has a file of its own under system/.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

namespace lockstep::testing {

/// Runs `job` on a thread with a stack of 256 KiB, as some hosts give, and rethrows what it throws.
void run_on_small_stack(const std::function<void()>& job);

std::size_t count_threads();

/// Keeps the allocator from reserving more address space whenever a new thread first allocates.
void use_one_heap();
std::size_t heap_bytes();
/// Nothing where the allocator's own mappings come and go: under a sanitizer, and on macOS.
std::optional<std::size_t> address_space_pages();
/// Whether this address takes up memory now. macOS does not say, since it takes pages back lazily.
std::optional<bool> is_resident(const std::byte* address);

/// Whether the system tells a FolderWatcher of changes. On macOS it finds them by listing alone.
bool reports_folder_changes();
/// Whether the user has all the usual rights to this file or folder, and no other user has any.
bool is_private(const std::filesystem::path& path);
/// Makes a symbolic link to a folder, or on Windows a junction. False under Wine, which has none.
bool try_link_folder(const std::filesystem::path& target, const std::filesystem::path& link);
/// Whether names such as `a:b`, `nul` and `a.` are refused, as they are on Windows.
bool reserves_file_names();

/// Ends the process at once, as a power cut would. Give was_killed to EXPECT_EXIT.
[[noreturn]] void kill_process();
bool was_killed(int status);
/// Whether an AtomicFile then leaves nothing behind, which macOS cannot see to.
bool cleans_up_after_a_kill();
/// On Windows a death test's child runs its test from the start, and so makes an empty folder of
/// its own. This removes that one, and gives the child its parent's.
std::filesystem::path share_with_death_tests(const std::filesystem::path& folder);

/// Gives the C library a German locale, and returns its name, or null if there is none. Linux finds
/// it in `locales`.
const char* set_decimal_comma(const char* locales);

/// What an event loop would wait on: an eventfd, a pipe or a socket.
class WakeChannel {
 public:
  WakeChannel();
  ~WakeChannel();
  WakeChannel(const WakeChannel&) = delete;
  WakeChannel& operator=(const WakeChannel&) = delete;

  std::intptr_t writer() const { return writer_; }
  /// Waits until something has been written, and reads it. False on a failure.
  bool wait() const;

 private:
  std::intptr_t reader_ = -1;
  std::intptr_t writer_ = -1;
};

}  // namespace lockstep::testing
