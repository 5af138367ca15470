#include "chat/prompt/media_names.h"

#include <algorithm>
#include <charconv>
#include <random>

#include "base/error.h"

namespace lockstep::chat {
namespace {

/// Names are all digits, so that they outlast a template's escaping and changes of case.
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

std::vector<Message> MediaNames::name_attachments(std::span<const Message> messages) {
  std::vector<Message> result(messages.begin(), messages.end());
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (result[i].attachments.empty()) continue;
    if (prefix_.empty()) {
      std::random_device random;
      prefix_ = fmt::format("{:010}{:010}{:010}", random(), random(), random());
    }
    const std::string_view content = messages[i].content;
    std::string& named = result[i].content = "";
    std::size_t done = 0;
    for (const Attachment& attachment : messages[i].attachments) {
      check_offset(attachment, done, content, i);
      named += content.substr(done, attachment.offset - done);
      named += fmt::format("{}{:0{}}", prefix_, named_.size(), kIndexDigits);
      named_.push_back({attachment.media, i});
      done = attachment.offset;
    }
    named += content.substr(done);
  }
  return result;
}

MediaSplit MediaNames::split(MarkedText rendered) const {
  MediaSplit split;
  if (named_.empty()) {
    split.texts.push_back(std::move(rendered));
    return split;
  }
  const std::string_view text = rendered.str();
  std::vector<bool> found(named_.size());
  std::size_t done = 0;
  for (std::size_t at = 0; (at = text.find(prefix_, done)) != std::string_view::npos;) {
    const std::string_view digits = text.substr(at + prefix_.size(), kIndexDigits);
    std::size_t index = named_.size();
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), index).ptr;
    if (end - digits.data() != kIndexDigits || index >= named_.size()) {
      fail(ErrorKind::invalid_argument, "the chat template cuts a message inside an attachment");
    }
    split.texts.push_back(rendered.slice(done, at));
    split.media.push_back(named_[index].media);
    found[index] = true;
    done = end - text.data();
  }
  split.texts.push_back(rendered.slice(done, text.size()));
  if (const auto lost = std::find(found.begin(), found.end(), false); lost != found.end()) {
    fail(ErrorKind::invalid_argument,
         "the chat template would leave out an image or a sound of messages[{}]",
         named_[lost - found.begin()].message);
  }
  return split;
}

}  // namespace lockstep::chat
