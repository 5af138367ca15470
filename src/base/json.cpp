#include "base/json.h"

#include <nlohmann/json.hpp>
#include <unordered_map>
#include <vector>

#include "base/error.h"

namespace lockstep {
namespace {

// The library's own builder searches an ordered object for every key that it adds, which is
// quadratic on a vocabulary, and it has no limit on depth.
class JsonBuilder final : public Json::json_sax_t {
 public:
  JsonBuilder(std::string_view source, ErrorKind kind) : source_(source), kind_(kind) {}

  Json take() { return std::move(root_); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t&) override { return false; }
  bool start_object(std::size_t) override { return open(); }
  bool start_array(std::size_t) override { return open(); }

  bool key(string_t& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override {
    Json array(std::move(open_.back().values));
    open_.pop_back();
    return add(std::move(array));
  }

  bool end_object() override {
    Container done = std::move(open_.back());
    open_.pop_back();
    Json::object_t members;
    members.reserve(done.keys.size());
    std::unordered_map<std::string_view, Json*> seen(done.keys.size());
    for (std::size_t i = 0; i < done.keys.size(); ++i) {
      Json*& slot = seen[done.keys[i]];
      if (slot == nullptr) slot = &members.emplace_back(done.keys[i], nullptr).second;
      *slot = std::move(done.values[i]);
    }
    return add(std::move(members));
  }

  bool parse_error(std::size_t, const std::string&, const Json::exception& error) override {
    const std::string_view message = error.what();
    fail(kind_, "{} is not valid JSON: {:.300}", source_, message.substr(message.find(']') + 2));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open() {
    if (open_.size() == kMaxJsonDepth) {
      fail(ErrorKind::limit_exceeded, "{} nests deeper than {} levels", source_, kMaxJsonDepth);
    }
    open_.emplace_back();
    return true;
  }

  bool add(Json value) {
    (open_.empty() ? root_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  std::string_view source_;
  ErrorKind kind_;
  std::vector<Container> open_;
  Json root_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source, ErrorKind kind) {
  JsonBuilder builder(source, kind);
  Json::sax_parse(text, &builder);
  return builder.take();
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

const Json* optional_field(const Json& object, std::string_view name) {
  const auto found = object.find(name);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

}  // namespace lockstep
