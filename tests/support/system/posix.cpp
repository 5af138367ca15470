// What the tests need of any Unix system.

#include <gtest/gtest.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <future>

#include "support/system.h"

namespace lockstep::testing {

void run_on_small_stack(const std::function<void()>& job) {
  std::packaged_task<void()> task(job);
  const auto start = [](void* given) -> void* {
    (*static_cast<decltype(task)*>(given))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &task), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  task.get_future().get();
}

bool is_private(const std::filesystem::path& path) {
  using std::filesystem::perms;
  return status(path).permissions() ==
         (is_directory(path) ? perms::owner_all : perms::owner_read | perms::owner_write);
}

bool try_link_folder(const std::filesystem::path& target, const std::filesystem::path& link) {
  create_directory_symlink(target, link);
  return true;
}

bool reserves_file_names() { return false; }

void kill_process() {
  std::raise(SIGKILL);
  std::abort();
}

bool was_killed(int status) { return ::testing::KilledBySignal(SIGKILL)(status); }

std::filesystem::path share_with_death_tests(const std::filesystem::path& folder) { return folder; }

WakeChannel::~WakeChannel() {
  close(static_cast<int>(reader_));
  if (writer_ != reader_) close(static_cast<int>(writer_));
}

bool WakeChannel::wait() const {
  pollfd event = {.fd = static_cast<int>(reader_), .events = POLLIN};
  std::uint64_t wakes = 0;
  return poll(&event, 1, -1) == 1 && read(event.fd, &wakes, sizeof wakes) == sizeof wakes;
}

}  // namespace lockstep::testing
