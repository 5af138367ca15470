#pragma once

#include <cassert>
#include <cstddef>
#include <span>

#include "kernels/layout.h"
#include "os/memory.h"

namespace lockstep::cpu {

/// A view of float rows. Each has room for whole panels of outputs.
struct Rows {
  float* data = nullptr;
  std::size_t count = 0;
  std::size_t width = 0;
  std::size_t stride = 0;

  float* operator[](std::size_t row) const { return data + row * stride; }
  Rows rows(std::size_t first, std::size_t size) const {
    return {(*this)[first], size, width, stride};
  }
  Rows columns(std::size_t first, std::size_t size) const {
    return {data + first, count, size, stride};
  }

  /// The extra cache line keeps rows of a power-of-two width out of each other's cache sets.
  static constexpr std::size_t stride_for(std::size_t width) {
    return kernels::round_up(width, kernels::kPanelRows) + kernels::kCacheLine / sizeof(float);
  }
  static constexpr std::size_t bytes(std::size_t count, std::size_t width) {
    return count * stride_for(width) * sizeof(float);
  }
};

/// The working memory of a step: one block, sized by the Plan and handed out like a stack.
class Scratch {
 public:
  /// Gives back all that is taken while it lives.
  class Scope {
   public:
    explicit Scope(Scratch& scratch) : scratch_(scratch), used_(scratch.used_) {}
    ~Scope() { scratch_.used_ = used_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Scratch& scratch_;
    std::size_t used_;
  };

  explicit Scratch(std::size_t bytes) : memory_(bytes) {}

  template <class T>
  static constexpr std::size_t bytes(std::size_t count) {
    return kernels::round_up(count * sizeof(T), kernels::kCacheLine);
  }

  /// Uninitialised values of a trivial type.
  template <class T>
  std::span<T> take(std::size_t count) {
    auto* values = reinterpret_cast<T*>(memory_.data() + used_);
    used_ += bytes<T>(count);
    assert(used_ <= memory_.size());
    return {values, count};
  }

  Rows take_rows(std::size_t count, std::size_t width) {
    const std::size_t stride = Rows::stride_for(width);
    return {take<float>(count * stride).data(), count, width, stride};
  }

 private:
  Memory memory_;
  std::size_t used_ = 0;
};

}  // namespace lockstep::cpu
