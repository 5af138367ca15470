// Remembers the tokens of the passages of recent prompts. A passage is the text between two added
// tokens, so its tokens do not depend on what surrounds it. Each turn of a conversation repeats the
// passages of the last, the description of the tools among them.
#pragma once

#include <cstddef>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/lru_cache.h"
#include "lockstep/token.h"

namespace lockstep::tokenizer {

/// For one tokenizer. Any threads may use it at once.
class PassageCache {
 public:
  /// A shorter passage is encoded about as fast as it is looked up.
  static constexpr std::size_t kMinPassageBytes = 64;
  /// A longer one would push out many others.
  static constexpr std::size_t kMaxPassageBytes = std::size_t{1} << 20;

  /// The start of a text may be encoded differently. Tenants find only their own passages, since
  /// the time saved would tell one what another has sent.
  static std::string key_of(std::string_view tenant, std::string_view passage, bool at_start) {
    return (std::to_string(tenant.size()) + (at_start ? '^' : ':')).append(tenant).append(passage);
  }

  /// Appends the passage's tokens, and says whether it is known.
  bool append_to(std::vector<Token>& out, const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const std::vector<Token>* tokens = passages_.find(key);
    if (tokens != nullptr) out.insert(out.end(), tokens->begin(), tokens->end());
    return tokens != nullptr;
  }

  void add(std::string key, std::span<const Token> tokens) {
    const std::size_t bytes = key.capacity() + tokens.size_bytes() + kEntryBytes;
    const std::scoped_lock lock(mutex_);
    passages_.add(std::move(key), {tokens.begin(), tokens.end()}, bytes);
  }

  /// Forgets every passage, and returns their bytes.
  std::size_t release_memory() {
    const std::scoped_lock lock(mutex_);
    return passages_.clear();
  }

 private:
  static constexpr std::size_t kEntryBytes = 192;  // The nodes of the map and of its list.

  std::mutex mutex_;
  LruCache<std::string, std::vector<Token>> passages_{std::size_t{16} << 20};
};

}  // namespace lockstep::tokenizer
