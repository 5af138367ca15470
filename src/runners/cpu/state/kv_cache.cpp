#include "runners/cpu/state/kv_cache.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/error.h"

namespace lockstep::cpu {
namespace {

std::size_t page_of(int position) { return position / kernels::kPagePositions; }

std::size_t pages_for(int length) { return kernels::divide_up(length, kernels::kPagePositions); }

}  // namespace

std::size_t KvGroup::peak_bytes(int length, int chunk) const {
  const std::size_t all = pages_for(length);
  return page_bytes * (window > 0 ? std::min(all, pages_for(window) + pages_for(chunk) + 1) : all);
}

KvPages::KvPages(const KvGroup& group, PagePool& pool, int max_length)
    : group_(&group), pool_(&pool) {
  pages_.reserve(pages_for(max_length));
}

KvPages::KvPages(const KvPages& other)
    : group_(other.group_),
      pool_(other.pool_),
      first_(other.first_),
      first_written_(other.first_written_) {
  pages_.reserve(other.pages_.capacity());
  pages_ = other.pages_;
}

void KvPages::open(int begin, int end, ThreadPool& threads) {
  if (page_of(begin) < pages_.size()) {
    Page& last = pages_[page_of(begin)];
    if (!last) last = pool_->take(&threads);
    pool_->unshare(last, &threads);
  }
  while (pages_.size() < pages_for(end)) pages_.push_back(pool_->take(&threads));
}

std::size_t KvPages::bytes_to_open(int begin, int end) const {
  const Page* last = page_of(begin) < pages_.size() ? &pages_[page_of(begin)] : nullptr;
  const bool replaces_last = last != nullptr && (!*last || last->shared());
  return (pages_for(end) - pages_.size() + (replaces_last ? 1 : 0)) * group_->page_bytes;
}

void KvPages::slide(int position) {
  for (; first_ < page_of(group_->first_seen(position)); ++first_) pages_[first_] = {};
}

bool KvPages::can_resume(int position) const {
  return first_ <= page_of(group_->first_seen(position));
}

void KvPages::forget(int length) {
  pages_.clear();
  pages_.resize(pages_for(length));
  first_ = page_of(length);
  first_written_ = length;
}

void KvPages::truncate(int length) {
  if (group_->is_drafters && length <= first_held()) return forget(length);
  pages_.resize(pages_for(length));
  first_ = std::min(first_, pages_.size());
}

std::size_t KvPages::exclusive_bytes() const {
  const auto own = [](const Page& page) { return page && !page.shared(); };
  return std::count_if(pages_.begin(), pages_.end(), own) * group_->page_bytes;
}

// The pages follow the number of the first one, or in a drafter's group the first position held.
void KvPages::save(int length, const model::StateWriter& write) const {
  const auto first = static_cast<std::uint32_t>(group_->is_drafters ? first_held() : first_);
  write(std::as_bytes(std::span(&first, 1)));
  if (group_->is_drafters && first_held() == length) return;
  for (std::size_t i = first_; i < pages_for(length); ++i) write({page(i), group_->page_bytes});
}

void KvPages::load(int length, const model::StateReader& read) {
  std::uint32_t first = 0;
  read(std::as_writable_bytes(std::span(&first, 1)));
  if (group_->is_drafters) {
    if (std::cmp_greater_equal(first, length)) return forget(length);
    forget(static_cast<int>(first));
  } else {
    first_ = first;
    if (!can_resume(length)) {
      fail(ErrorKind::invalid_file, "the saved state of {} tokens lacks its first {} pages", length,
           first);
    }
  }
  pages_.resize(first_);
  while (pages_.size() < pages_for(length)) {
    read({pages_.emplace_back(pool_->take()).data(), group_->page_bytes});
  }
}

}  // namespace lockstep::cpu
