// The room on a thread's stack on Apple's systems.

#include "os/stack.h"

#include <pthread.h>

namespace lockstep {

StackExtent thread_stack() {
  const auto top = reinterpret_cast<std::uintptr_t>(pthread_get_stackaddr_np(pthread_self()));
  const std::size_t bytes = pthread_get_stacksize_np(pthread_self());
  return {top - bytes, bytes};
}

}  // namespace lockstep
