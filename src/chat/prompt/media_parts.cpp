#include "chat/prompt/media_parts.h"

#include <nlohmann/json.hpp>

#include <map>
#include <set>

namespace lockstep::chat {

void MediaParts::add_parts(std::string_view text, Json& parts) {
  std::size_t done = 0;
  const auto add_text_to = [&](std::size_t end) {
    if (end > done) parts.push_back({{"type", "text"}, {"text", text.substr(done, end - done)}});
  };
  for (const Placeholders::Found& found : items_.find_in(text)) {
    const ItemWording& wording = items_.wording(found.index);
    if (wording.written.empty()) continue;
    add_text_to(found.begin);
    parts.push_back({{"type", wording.part_type}});
    parts_.push_back(
        {std::string(text.substr(found.begin, found.end - found.begin)), wording.written});
    done = found.end;
  }
  add_text_to(text.size());
}

void MediaParts::split_content(Json& messages, bool only_user) {
  for (Json& message : messages) {
    if (only_user && message["role"] != "user") continue;
    Json& content = message["content"];
    const std::size_t earlier = parts_.size();
    Json parts = Json::array();
    if (content.is_string()) {
      add_parts(content.get_ref<const std::string&>(), parts);
    } else {
      for (const Json& part : content) {
        part["type"] == "text" ? add_parts(part["text"].get_ref<const std::string&>(), parts)
                               : parts.push_back(part);
      }
    }
    if (parts_.size() == earlier) continue;
    has_words_ |= parts.size() > parts_.size() - earlier;
    content = std::move(parts);
  }
}

std::optional<MarkedText> MediaParts::restore(const MarkedText& rendered) const {
  const std::string& text = rendered.str();
  std::set<std::string_view> kinds;
  for (const Part& part : parts_) kinds.insert(part.written);

  // Each kind is counted by itself, since a template may put all the images before the sounds.
  std::map<std::size_t, const Part*> places;
  for (const std::string_view written : kinds) {
    const auto find_from = [&](std::size_t at) {
      while ((at = text.find(written, at)) != std::string::npos &&
             rendered.origin(at, at + written.size()) != jinja::Origin::trusted) {
        ++at;
      }
      return at;
    };
    std::size_t at = find_from(0);
    for (const Part& part : parts_) {
      if (part.written != written) continue;
      if (at == std::string::npos || !places.emplace(at, &part).second) return std::nullopt;
      at = find_from(at + written.size());
    }
    if (at != std::string::npos) return std::nullopt;
  }

  MarkedText restored;
  std::size_t done = 0;
  for (const auto& [at, part] : places) {
    if (at < done) return std::nullopt;
    restored.append(rendered, done, at);
    restored.append(part->placeholder, jinja::Origin::caller);
    done = at + part->written.size();
  }
  restored.append(rendered, done, text.size());
  return restored;
}

}  // namespace lockstep::chat
