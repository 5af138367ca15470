#include "capi/handles.h"

#include <map>

namespace lockstep::capi {
namespace {

struct Entry {
  std::shared_ptr<Resource> resource;
  std::string_view name;
};

/// Entries move between maps as nodes, so that freeing allocates nothing.
using Entries = std::map<std::uintptr_t, Entry>;

struct Table {
  Entries::iterator locate(const void* handle, std::string_view name) {
    const auto found = live.find(reinterpret_cast<std::uintptr_t>(required(handle, name)));
    if (found == live.end() || found->second.name != name) {
      fail_call(fmt::format("the {} has been freed, or is another kind of handle", name));
    }
    return found;
  }

  std::mutex mutex;
  Entries live;
  Entries postponed;
  std::uintptr_t last = 0;
};

/// Never destroyed, as the host may still be calling while the process exits.
Table& table() {
  static auto* const instance = new Table;
  return *instance;
}

}  // namespace

void* add_resource(std::shared_ptr<Resource> resource, std::string_view name) {
  // Some runtimes, such as Go's, reject a pointer that is unaligned or into the first page.
  constexpr std::uintptr_t kFirst = 1 << 16;
  const std::lock_guard lock(table().mutex);
  const std::uintptr_t number = kFirst + ++table().last * alignof(std::max_align_t);
  table().live[number] = {std::move(resource), name};
  return reinterpret_cast<void*>(number);  // NOLINT(performance-no-int-to-ptr): never followed
}

std::shared_ptr<Resource> find_resource(const void* handle, std::string_view name) {
  const std::lock_guard lock(table().mutex);
  return table().locate(handle, name)->second.resource;
}

void remove_resource(const void* handle, std::string_view name) {
  std::unique_lock lock(table().mutex);
  Entries::node_type node = table().live.extract(table().locate(handle, name));
  lock.unlock();
  node.mapped().resource->close();
  if (!CallbackScope::active()) return destroy_postponed();
  const std::lock_guard again(table().mutex);
  table().postponed.insert(std::move(node));
}

void destroy_postponed() {
  Entries doomed;  // outlives the lock, because a destructor may run the host's callbacks
  const std::lock_guard lock(table().mutex);
  doomed.swap(table().postponed);
}

}  // namespace lockstep::capi
