#include "faults/injector/injector.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <new>

namespace lockstep::testing {
namespace {

// An engine's thread may still be calling while the next fault is armed, so all are atomic.
std::atomic<bool> is_armed;
std::atomic<Resource> armed_resource;
std::atomic<Side> armed_side;
std::atomic<std::uint64_t> armed_index;
std::atomic<bool> armed_lasts;
std::atomic<pthread_t> arming_thread;
std::atomic<std::uint64_t> call_count;

/// Counts a call, and says whether it fails. If so, errno is `code`.
bool call_fails(Resource resource, int code) {
  if (!is_armed || resource != armed_resource) return false;
  const Side side = pthread_self() == arming_thread ? Side::caller : Side::other_threads;
  if (side == armed_side && call_count++ == armed_index) {
    if (injector_hooks().on_strike != nullptr) injector_hooks().on_strike();
  } else if (!armed_lasts || call_count <= armed_index) {
    return false;
  }
  errno = code;
  return true;
}

bool allocation_fails() { return call_fails(Resource::memory, ENOMEM); }
bool file_call_fails() { return call_fails(Resource::files, EIO); }

}  // namespace

void arm(const Fault& fault) {
  armed_resource = fault.resource;
  armed_side = fault.side;
  armed_index = fault.index;
  armed_lasts = fault.lasts;
  arming_thread = pthread_self();
  call_count = 0;
  is_armed = true;
}

void disarm() { is_armed = false; }

std::uint64_t counted_calls() { return call_count; }

InjectorHooks& injector_hooks() {
  static constinit InjectorHooks hooks;
  return hooks;
}

// Declares `faulty_NAME` under the symbol of the C library's NAME, and starts its definition.
#define REPLACE(Result, name, parameters)                                                \
  __attribute__((visibility("default"))) Result faulty_##name parameters __asm__(#name); \
  Result faulty_##name parameters

// The C library's own NAME.
#define ORIGINAL(name)                                          \
  [] {                                                          \
    static void* const address = dlsym(RTLD_NEXT, #name);       \
    return reinterpret_cast<decltype(&faulty_##name)>(address); \
  }()

#define REPLACE_FILE_CALL(Result, name, failure, parameters, ...)       \
  REPLACE(Result, name, parameters) {                                   \
    return file_call_fails() ? (failure) : ORIGINAL(name)(__VA_ARGS__); \
  }

REPLACE_FILE_CALL(ssize_t, read, -1, (int fd, void* out, size_t size), fd, out, size)
REPLACE_FILE_CALL(ssize_t, pread, -1, (int fd, void* out, size_t size, off_t at), fd, out, size, at)
REPLACE_FILE_CALL(int, stat, -1, (const char* path, struct stat* out), path, out)
REPLACE_FILE_CALL(int, lstat, -1, (const char* path, struct stat* out), path, out)
REPLACE_FILE_CALL(int, fstat, -1, (int fd, struct stat* out), fd, out)
REPLACE_FILE_CALL(ssize_t, readlink, -1, (const char* path, char* out, size_t size), path, out,
                  size)
REPLACE_FILE_CALL(FILE*, fopen, nullptr, (const char* path, const char* mode), path, mode)
REPLACE_FILE_CALL(FILE*, fopen64, nullptr, (const char* path, const char* mode), path, mode)
REPLACE_FILE_CALL(DIR*, opendir, nullptr, (const char* path), path)
REPLACE_FILE_CALL(dirent*, readdir, nullptr, (DIR * folder), folder)
REPLACE_FILE_CALL(int, mkdir, -1, (const char* path, mode_t mode), path, mode)
REPLACE_FILE_CALL(int, ftruncate, -1, (int fd, off_t size), fd, size)
REPLACE_FILE_CALL(int, rename, -1, (const char* from, const char* to), from, to)
REPLACE_FILE_CALL(int, linkat, -1,
                  (int from_fd, const char* from, int to_fd, const char* to, int flags), from_fd,
                  from, to_fd, to, flags)

/// It does not wait for the disk, which would take most of a sweep's time.
REPLACE(int, fsync, (int /*fd*/)) { return file_call_fails() ? -1 : 0; }

/// A full disk takes a part of the bytes before it refuses the rest.
REPLACE(ssize_t, write, (int fd, const void* bytes, size_t size)) {
  if (!file_call_fails()) return ORIGINAL(write)(fd, bytes, size);
  ORIGINAL(write)(fd, bytes, size / 2);
  errno = ENOSPC;
  return -1;
}

// The function is variadic, but on Linux's 64-bit systems `mode` is passed like any other argument.
REPLACE(int, open, (const char* path, int flags, mode_t mode)) {
  if (injector_hooks().on_open != nullptr && !injector_hooks().on_open(path, flags)) {
    errno = EOPNOTSUPP;
    return -1;
  }
  return file_call_fails() ? -1 : ORIGINAL(open)(path, flags, mode);
}

REPLACE(void*, mmap, (void* start, size_t size, int protection, int flags, int fd, off_t at)) {
  return allocation_fails() ? MAP_FAILED : ORIGINAL(mmap)(start, size, protection, flags, fd, at);
}

REPLACE(int, pthread_create,
        (pthread_t * thread, const pthread_attr_t* attributes, void* (*run)(void*),
         void* argument)) {
  if (injector_hooks().on_thread_start != nullptr) injector_hooks().on_thread_start();
  if (call_fails(Resource::threads, EAGAIN)) return EAGAIN;
#ifdef LOCKSTEP_SANITIZED
  // The sanitizer must learn of every thread.
  static const auto start = reinterpret_cast<decltype(&faulty_pthread_create)>(
      dlsym(RTLD_DEFAULT, "__interceptor_pthread_create"));
  return start(thread, attributes, run, argument);
#else
  return ORIGINAL(pthread_create)(thread, attributes, run, argument);
#endif
}

#ifndef LOCKSTEP_SANITIZED

// dlsym() may itself allocate, so these use glibc's second names for its allocator.
void* glibc_malloc(size_t size) __asm__("__libc_malloc");
void* glibc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void* glibc_realloc(void* memory, size_t size) __asm__("__libc_realloc");
void* glibc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

REPLACE(void*, malloc, (size_t size)) { return allocation_fails() ? nullptr : glibc_malloc(size); }

REPLACE(void*, calloc, (size_t count, size_t size)) {
  return allocation_fails() ? nullptr : glibc_calloc(count, size);
}

REPLACE(void*, realloc, (void* memory, size_t size)) {
  return allocation_fails() ? nullptr : glibc_realloc(memory, size);
}

REPLACE(void*, aligned_alloc, (size_t alignment, size_t size)) {
  return allocation_fails() ? nullptr : glibc_memalign(alignment, size);
}

#endif

}  // namespace lockstep::testing

#ifdef LOCKSTEP_SANITIZED

// A sanitizer needs malloc() for itself, so only C++'s allocations fail.

void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return lockstep::testing::allocation_fails() ? nullptr : std::malloc(size);
}

void* operator new(std::size_t size) {
  void* memory = operator new(size, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

#endif
