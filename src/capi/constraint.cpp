// The host's constraint callbacks, as a Constraint.

#include <cstring>

#include "capi/objects.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::capi {
namespace {

/// One call of lockstep_engine_add_constraint().
struct HostEngine {
  HostEngine(std::string engine_name, Tokenizer vocabulary)
      : name(std::move(engine_name)), tokenizer(std::move(vocabulary)) {}
  HostEngine(const HostEngine&) = delete;
  HostEngine& operator=(const HostEngine&) = delete;

  ~HostEngine() {
    const CallbackScope scope;
    if (is_added && callbacks.release != nullptr) callbacks.release(user);
  }

  /// A null or a negative number from the callback becomes an Error, with the host's message.
  template <class Callback, class... Arguments>
  auto call(Callback callback, Arguments... arguments) const {
    const CallbackScope scope;
    const std::uint64_t failures = last_failure().number;
    const auto result = callback(user, arguments...);
    if constexpr (std::is_pointer_v<decltype(result)>) {
      if (result != nullptr) return result;
    } else {
      if (result >= 0) return result;
    }
    fail(ErrorKind::invalid_argument, "the engine %{} failed: {}", name,
         last_failure().number != failures ? last_failure().message : "it gave no reason");
  }

  std::string name;
  Tokenizer tokenizer;
  lockstep_constraint_callbacks callbacks{};
  void* user = nullptr;
  bool is_added = false;
};

class HostConstraint final : public Constraint {
 public:
  HostConstraint(std::shared_ptr<const HostEngine> engine, std::string_view grammar)
      : engine_(std::move(engine)),
        state_(engine_->call(callbacks().create, std::string(grammar).c_str(), grammar.size())) {}

  HostConstraint(const HostConstraint& other)
      : engine_(other.engine_),
        state_(engine_->call(callbacks().clone, other.state_)),
        mask_(other.mask_) {}
  HostConstraint& operator=(const HostConstraint&) = delete;

  ~HostConstraint() override {
    const CallbackScope scope;
    callbacks().destroy(engine_->user, state_);
  }

  std::unique_ptr<Constraint> clone() const override {
    return std::make_unique<HostConstraint>(*this);
  }

  void fill_mask(std::span<std::uint64_t> mask) const override {
    std::fill(std::ranges::copy(current_mask(), mask.begin()).out, mask.end(), 0);
  }

  bool allows(Token token) const override {
    if (static_cast<std::size_t>(token) >= engine_->tokenizer.size()) return false;
    if (mask_ || callbacks().allows == nullptr) return mask_allows(current_mask(), token);
    return engine_->call(callbacks().allows, state_, token) != 0;
  }

  void accept(Token token) override {
    if (!allows(token)) {
      fail(ErrorKind::invalid_argument, "the engine %{} does not allow the token {} here",
           engine_->name, token);
    }
    engine_->call(callbacks().accept, state_, token);
    mask_.reset();
  }

  bool can_end() const override {
    return std::ranges::any_of(engine_->tokenizer.implementation().end_tokens(),
                               [&](Token token) { return allows(token); });
  }

  std::string forced_bytes(std::size_t max_bytes) const override {
    constexpr std::size_t kMaxForcedBytes = 4096;
    if (callbacks().forced_bytes == nullptr) return {};
    std::string bytes(std::min(max_bytes, kMaxForcedBytes), '\0');
    const int32_t size =
        engine_->call(callbacks().forced_bytes, state_, bytes.data(), bytes.size());
    return bytes.substr(0, size);
  }

 private:
  using Mask = std::vector<std::uint64_t>;

  const lockstep_constraint_callbacks& callbacks() const { return engine_->callbacks; }

  const Mask& current_mask() const {
    if (mask_) return *mask_;
    const std::size_t tokens = engine_->tokenizer.size();
    auto mask = std::make_shared<Mask>(mask_words(tokens));
    engine_->call(callbacks().fill_mask, state_, mask->data(), mask->size());
    if (tokens % 64 != 0) mask->back() &= (std::uint64_t{1} << tokens % 64) - 1;
    mask_ = std::move(mask);
    return *mask_;
  }

  std::shared_ptr<const HostEngine> engine_;
  void* state_;
  mutable std::shared_ptr<const Mask> mask_;  // of this position, once it has been asked for
};

/// Members that the host's header did not have yet stay null.
lockstep_constraint_callbacks read_callbacks(const lockstep_constraint_callbacks* given) {
  lockstep_constraint_callbacks known{};
  const std::size_t size = required(given, "callbacks")->struct_size;
  if (size < offsetof(lockstep_constraint_callbacks, allows) || size % sizeof(void*) != 0) {
    fail_call(fmt::format("struct_size is {}; expected {}", size, sizeof known));
  }
  std::memcpy(&known, given, std::min(size, sizeof known));
  required(known.create, "create");
  required(known.clone, "clone");
  required(known.destroy, "destroy");
  required(known.fill_mask, "fill_mask");
  required(known.accept, "accept");
  return known;
}

}  // namespace
}  // namespace lockstep::capi

using namespace lockstep;
using namespace lockstep::capi;

lockstep_status lockstep_engine_add_constraint(lockstep_engine* engine, const char* name,
                                               const lockstep_constraint_callbacks* callbacks,
                                               void* user) {
  return guard([&] {
    const auto loaded = find(engine);
    const auto host =
        std::make_shared<HostEngine>(required(name, "name"), loaded->value.tokenizer());
    if (host->name.empty() || host->name.find_first_of("% \t\r\n{") != std::string::npos) {
      fail_call(fmt::format("name is '{:.100}'; expected a word, without the %", host->name));
    }
    host->callbacks = read_callbacks(callbacks);
    host->user = user;
    loaded->value.add_constraint_engine(host->name, [host](std::string_view grammar) {
      return std::make_unique<HostConstraint>(host, grammar);
    });
    host->is_added = true;
  });
}
