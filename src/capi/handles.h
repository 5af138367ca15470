// The table of handles. A handle is a number in this table, never an address, and no number is used
// twice. A call holds its object until it returns. So a stale handle, or a free during a call,
// cannot corrupt memory.

#pragma once

#include <memory>
#include <mutex>
#include <utility>

#include "capi/boundary.h"

namespace lockstep::capi {

struct Resource {
  virtual ~Resource() = default;
  /// Its handle has been freed, though calls and other objects may still hold it.
  virtual void close() noexcept {}
};

/// What a handle of this type stands for: a Resource with a `kName`.
template <class Handle>
struct Object;

void* add_resource(std::shared_ptr<Resource> resource, std::string_view name);
std::shared_ptr<Resource> find_resource(const void* handle, std::string_view name);
/// Inside a callback the object is only closed, since destroying it could wait for that callback.
void remove_resource(const void* handle, std::string_view name);
void destroy_postponed();

template <class Handle>
std::shared_ptr<Object<Handle>> find(Handle* handle) {
  return std::static_pointer_cast<Object<Handle>>(find_resource(handle, Object<Handle>::kName));
}

template <class Handle, class... Arguments>
std::shared_ptr<Object<Handle>> make(Arguments&&... arguments) {
  return std::make_shared<Object<Handle>>(std::forward<Arguments>(arguments)...);
}

/// A whole constructor, whose object `work` returns from make().
template <class Handle, class Work>
Handle* construct(const Work& work) noexcept {
  void* handle = nullptr;
  guard([&] { handle = add_resource(work(), Object<Handle>::kName); });
  return static_cast<Handle*>(handle);
}

template <class Handle>
void destroy(Handle* handle) noexcept {
  if (handle != nullptr) guard_reentrant([&] { remove_resource(handle, Object<Handle>::kName); });
}

/// For a value that one thread at a time may use.
template <class Value>
struct Exclusive : Resource {
  explicit Exclusive(Value given) : value(std::move(given)) {}
  Value value;
  std::mutex mutex;
};

/// Calls `work` with the value of an Exclusive, while holding its mutex.
template <class Handle, class Work>
auto with_lock(Handle* handle, const Work& work) {
  const auto object = find(handle);
  const std::lock_guard lock(object->mutex);
  return work(object->value);
}

/// The same as a whole call.
template <class Handle, class Work>
lockstep_status use(Handle* handle, const Work& work) noexcept {
  return guard([&] { with_lock(handle, work); });
}

}  // namespace lockstep::capi
