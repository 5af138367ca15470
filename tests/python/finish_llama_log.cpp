// Preloaded into llama.cpp's programs. They print from a thread that they do not wait for, and so
// lose the end of their output on a busy machine. This waits for that thread as a program exits.

#include <dlfcn.h>

namespace {

[[gnu::destructor]] void finish_log() {
  // These are common_log_main() and common_log_pause(), which prints what is queued.
  void* const find = dlsym(RTLD_DEFAULT, "_Z15common_log_mainv");
  void* const pause = dlsym(RTLD_DEFAULT, "_Z16common_log_pauseP10common_log");
  if (find == nullptr || pause == nullptr) return;
  reinterpret_cast<void (*)(void*)>(pause)(reinterpret_cast<void* (*)()>(find)());
}

}  // namespace
