#include "jinja/marked_text.h"

#include <algorithm>

namespace lockstep::jinja {
namespace {

auto first_ending_after(const std::vector<MarkedText::Range>& ranges, std::size_t offset) {
  return std::partition_point(ranges.begin(), ranges.end(),
                              [&](const MarkedText::Range& range) { return range.end <= offset; });
}

}  // namespace

Origin MarkedText::origin(std::size_t begin, std::size_t end) const {
  const auto range = first_ending_after(caller_, begin);
  return range != caller_.end() && range->begin < end ? Origin::caller : Origin::trusted;
}

void MarkedText::append(std::string_view text, Origin origin) {
  if (origin == Origin::caller) mark(size(), size() + text.size());
  bytes_ += text;
}

void MarkedText::append(const MarkedText& other, std::size_t begin, std::size_t end) {
  if (&other == this) return append(slice(begin, end));
  for (auto range = first_ending_after(other.caller_, begin);
       range != other.caller_.end() && range->begin < end; ++range) {
    mark(size() + std::max(range->begin, begin) - begin,
         size() + std::min(range->end, end) - begin);
  }
  bytes_.append(other.bytes_, begin, end - begin);
}

MarkedText MarkedText::slice(std::size_t begin, std::size_t end) const {
  MarkedText part;
  part.append(*this, begin, end);
  return part;
}

void MarkedText::mark(std::size_t begin, std::size_t end) {
  if (begin == end) return;
  if (!caller_.empty() && caller_.back().end == begin) {
    caller_.back().end = end;
  } else {
    caller_.push_back({begin, end});
  }
}

}  // namespace lockstep::jinja
