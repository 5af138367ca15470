// Tunes glibc's allocator. Other C libraries have no such settings.

#include "os/address_space.h"

#include <pthread.h>
#include <sys/resource.h>

#include <cstddef>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace lockstep {

void fit_allocator_to_address_limit() {
#ifdef __GLIBC__
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
  mallopt(M_ARENA_MAX, 1);

#if __GLIBC_PREREQ(2, 18)
  // glibc itself gives threads this much under `ulimit -s unlimited`.
  constexpr std::size_t stack_bytes = std::size_t{2} << 20;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
#endif
#endif
}

void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace lockstep
