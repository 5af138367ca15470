#pragma once

#include <gtest/gtest.h>
#include <pthread.h>

#include <functional>
#include <future>

namespace lockstep::testing {

/// Runs `job` on a thread with a stack of 256 KiB, as some hosts give.
inline void run_on_small_stack(std::function<void()> job) {
  std::packaged_task<void()> task(std::move(job));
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

}  // namespace lockstep::testing
