// Arms the injector in a program that is started with this library in LD_PRELOAD.
//
//   FAULT="RESOURCE SIDE INDEX LASTS"  The members of a Fault, as numbers.
//   FAULT_SIGNAL=N                     Sends the process this signal as the fault strikes.
//   FAULT_NO_TMPFILE=1                 Refuses O_TMPFILE, as NFS does.
//   FAULT_TRACE=1                      Prints "trace COUNT EVENT" on standard error for each path
//                                      that is opened, each "thread" that starts, and the "exit".

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "faults/injector/injector.h"

namespace lockstep::testing {
namespace {

void trace_event(const char* event) {
  if (std::getenv("FAULT_TRACE") == nullptr) return;
  std::fprintf(stderr, "trace %" PRIu64 " %s\n", counted_calls(), event);
}

bool allows_open(const char* path, int flags) {
  trace_event(path);
  return (flags & O_TMPFILE) != O_TMPFILE || std::getenv("FAULT_NO_TMPFILE") == nullptr;
}

void send_chosen_signal() {
  const char* number = std::getenv("FAULT_SIGNAL");
  if (number != nullptr) std::raise(static_cast<int>(std::strtol(number, nullptr, 10)));
}

void arm_from_environment() {
  char* text = std::getenv("FAULT");
  if (text == nullptr) return;
  const auto number = [&] { return std::strtoull(text, &text, 10); };
  injector_hooks() = {.on_strike = send_chosen_signal,
                      .on_open = allows_open,
                      .on_thread_start = [] { trace_event("thread"); }};
  std::atexit([] { trace_event("exit"); });
  arm({static_cast<Resource>(number()), static_cast<Side>(number()), number(), number() != 0});
}

using Main = int (*)(int, char**, char**);
Main program_main = nullptr;

int armed_main(int count, char** arguments, char** environment) {
  arm_from_environment();
  return program_main(count, arguments, environment);
}

}  // namespace

// A program cannot report a failure before main(), so the injector is armed only then. This is the
// function through which glibc calls main().
__attribute__((visibility("default"))) int start_armed(Main main, int count, char** arguments,
                                                       void* init, void* fini, void* loader_fini,
                                                       void* stack) __asm__("__libc_start_main");

int start_armed(Main main, int count, char** arguments, void* init, void* fini, void* loader_fini,
                void* stack) {
  program_main = main;
  const auto start =
      reinterpret_cast<decltype(&start_armed)>(dlsym(RTLD_NEXT, "__libc_start_main"));
  return start(armed_main, count, arguments, init, fini, loader_fini, stack);
}

}  // namespace lockstep::testing
