// The room on a thread's stack on Linux.

#include "os/stack.h"

#include <pthread.h>

namespace lockstep {

StackExtent thread_stack() {
  pthread_attr_t attributes;
  // For the main thread this fails without /proc.
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<std::uintptr_t>(lowest), bytes};
}

}  // namespace lockstep
