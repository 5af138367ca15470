#include "os/temporary_name.h"

#include <array>
#include <memory>
#include <tuple>

namespace lockstep {
namespace {

// A signal handler can take no lock, so the paths are in a fixed table, and whoever takes one out
// of its slot owns it. A name that finds the table full is still removed by its destructor.
constexpr std::size_t kMaxTemporaryNames = 64;
std::array<std::atomic<TemporaryName::Character*>, kMaxTemporaryNames> temporary_paths;

}  // namespace

TemporaryName::TemporaryName(std::filesystem::path path) : path_(std::move(path)) {
  const auto& text = path_.native();
  auto copy = std::make_unique<Character[]>(text.size() + 1);
  text.copy(copy.get(), text.size());
  for (std::atomic<Character*>& slot : temporary_paths) {
    if (Character* vacant = nullptr; slot.compare_exchange_strong(vacant, copy.get())) {
      slot_ = &slot;
      std::ignore = copy.release();
      return;
    }
  }
}

TemporaryName::~TemporaryName() {
  std::error_code absent;
  remove(path_, absent);
  if (slot_ != nullptr) delete[] slot_->exchange(nullptr);
}

void TemporaryName::remove_all(int (*remove_file)(const Character*),
                               int (*remove_folder)(const Character*)) {
  std::array<const Character*, kMaxTemporaryNames> folders{};
  std::size_t count = 0;
  for (std::atomic<Character*>& slot : temporary_paths) {
    const Character* path = slot.exchange(nullptr);
    if (path != nullptr && remove_file(path) != 0) folders[count++] = path;
  }
  while (count > 0) remove_folder(folders[--count]);
}

}  // namespace lockstep
