#include "chat/prompt/placeholders.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "os/random.h"

namespace lockstep::chat {
namespace {

constexpr int kIndexDigits = 9;

void check_offset(const Attachment& attachment, std::size_t least, std::string_view content,
                  std::size_t message) {
  const std::size_t offset = attachment.offset;
  if (offset < least || offset > content.size() ||
      (offset < content.size() && (content[offset] & 0xC0) == 0x80)) {
    fail(ErrorKind::invalid_argument,
         "messages[{}] has an attachment at offset {}; expected one between characters, from {} "
         "to {}",
         message, offset, least, content.size());
  }
}

}  // namespace

std::string Placeholders::text_for(std::size_t index) {
  if (prefix_.empty()) prefix_ = fmt::format("{:010}{:010}", random_word(), random_word());
  count_ = std::max(count_, index + 1);
  return fmt::format("{}{:0{}}", prefix_, index, kIndexDigits);
}

std::vector<Placeholders::Found> Placeholders::find_in(std::string_view rendered) const {
  std::vector<Found> found;
  if (prefix_.empty()) return found;
  for (std::size_t at = 0; (at = rendered.find(prefix_, at)) != std::string_view::npos;) {
    const std::string_view digits = rendered.substr(at + prefix_.size(), kIndexDigits);
    std::size_t index = count_;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), index).ptr;
    if (end - digits.data() != kIndexDigits || index >= count_) {
      fail(ErrorKind::invalid_argument,
           "the chat template cuts a message inside an attachment or a tool call");
    }
    found.push_back({index, at, at + prefix_.size() + kIndexDigits});
    at = found.back().end;
  }
  return found;
}

std::vector<Message> MediaPlaceholders::insert_into(std::span<const Message> messages,
                                                    const WordingOf& wording_of) {
  std::vector<Message> result(messages.begin(), messages.end());
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (result[i].attachments.empty()) continue;
    const std::string_view content = messages[i].content;
    std::string& marked = result[i].content = "";
    std::size_t done = 0;
    for (const Attachment& attachment : messages[i].attachments) {
      check_offset(attachment, done, content, i);
      marked += content.substr(done, attachment.offset - done);
      marked += placeholders_.text_for(items_.size());
      ItemWording wording;
      if (wording_of) wording = wording_of(attachment.media, items_.size() + 1);
      items_.push_back({attachment.media, i, std::move(wording)});
      done = attachment.offset;
    }
    marked += content.substr(done);
  }
  return result;
}

bool MediaPlaceholders::has_parts() const {
  return std::ranges::any_of(items_,
                             [](const Item& item) { return !item.wording.written.empty(); });
}

MediaSplit MediaPlaceholders::split(MarkedText rendered) const {
  MediaSplit split;
  if (items_.empty()) {
    split.texts.push_back(std::move(rendered));
    return split;
  }
  std::vector<bool> found(items_.size());
  std::size_t done = 0;
  for (const auto [index, begin, end] : placeholders_.find_in(rendered.str())) {
    split.texts.push_back(rendered.slice(done, begin));
    split.media.push_back(items_[index].media);
    split.wordings.push_back(items_[index].wording);
    found[index] = true;
    done = end;
  }
  split.texts.push_back(rendered.slice(done, rendered.str().size()));
  if (const auto lost = std::find(found.begin(), found.end(), false); lost != found.end()) {
    fail(ErrorKind::invalid_argument,
         "the chat template would leave out an image or a sound of messages[{}]",
         items_[lost - found.begin()].message);
  }
  return split;
}

}  // namespace lockstep::chat
