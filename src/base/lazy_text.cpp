#include "base/lazy_text.h"

#include <limits>
#include <utility>

namespace lockstep {

LazyText::LazyText(std::size_t count, WritePart write_part) {
  if (count == 0) return;
  rest_.push_back({.write_part = std::move(write_part), .count = count});
  rest_bytes_ = sizeof(Stretch);
}

LazyText& LazyText::operator+=(LazyText more) {
  std::string& last = rest_.empty() ? front_ : rest_.back().after;
  const std::size_t added = more.front_.size();
  if (last.empty()) {
    last = std::move(more.front_);
  } else if (last.size() + added <= kBlockBytes) {
    last += more.front_;
  } else {
    // Long text is kept in blocks, since a string that doubles needs three times its size.
    rest_.push_back({.after = std::move(more.front_)});
    rest_bytes_ += sizeof(Stretch);
  }
  if (!rest_.empty()) rest_bytes_ += added;
  rest_.splice(rest_.end(), more.rest_);
  rest_bytes_ += more.rest_bytes_;
  return *this;
}

std::string_view LazyText::peek(std::size_t bytes) {
  while (front_.size() < bytes && !rest_.empty()) write_more();
  return front_;
}

void LazyText::write_more() {
  Stretch& stretch = rest_.front();
  if (stretch.next == stretch.count) {
    front_ += stretch.after;
    rest_bytes_ -= sizeof(Stretch) + stretch.after.size();
    rest_.pop_front();
    return;
  }
  LazyText part = stretch.write_part(stretch.next);
  front_ += part.front_;
  ++stretch.next;
  rest_.splice(rest_.begin(), part.rest_);
  rest_bytes_ += part.rest_bytes_;
}

void LazyText::drop(std::size_t bytes) noexcept {
  if (bytes < front_.size()) {
    front_.erase(0, bytes);
  } else {
    std::string().swap(front_);
  }
}

std::string LazyText::str() && {
  peek(std::numeric_limits<std::size_t>::max());
  return std::exchange(front_, {});
}

}  // namespace lockstep
