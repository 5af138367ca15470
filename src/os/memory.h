// Large blocks of memory, taken straight from the operating system.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

namespace lockstep {

constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

/// Zeroed, page-aligned memory from the operating system. A page costs nothing until it is
/// touched, and large blocks ask for huge pages.
class Memory {
 public:
  Memory() = default;
  explicit Memory(std::size_t bytes);
  ~Memory();
  Memory(Memory&& other) noexcept { *this = std::move(other); }
  Memory& operator=(Memory&& other) noexcept {
    std::swap(mapping_, other.mapping_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }

  std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> bytes_;
};

/// Gives the system back the whole pages among these bytes of a Memory. They may still be used, and
/// their values are then unspecified.
void discard_pages(std::span<std::byte> bytes);

/// A fixed number of zeroed values of a trivial type, in Memory.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t count) : memory_(count * sizeof(T)) {}

  T* data() const { return reinterpret_cast<T*>(memory_.data()); }
  std::size_t size() const { return memory_.size() / sizeof(T); }
  T& operator[](std::size_t index) const { return data()[index]; }

 private:
  Memory memory_;
};

}  // namespace lockstep
