// Random bits on Linux.

#include "os/random.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <random>

namespace lockstep {

// std::random_device may open /dev/urandom, which an empty root lacks. The system call came with
// Linux 3.17, and the headers for glibc 2.17 are older.
std::uint32_t random_word() {
#ifdef SYS_getrandom
  if (std::uint32_t word = 0; syscall(SYS_getrandom, &word, sizeof word, 0) > 0) return word;
#endif
  return std::random_device()();
}

}  // namespace lockstep
