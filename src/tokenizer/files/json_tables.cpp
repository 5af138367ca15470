#include "tokenizer/files/json_tables.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"

namespace lockstep::tokenizer {
namespace {

// Stores the members of model.vocab and model.merges, and writes every other event back as text.
class TableSplitter final : public Json::json_sax_t {
 public:
  explicit TableSplitter(std::string_view text) : text_(text) {}

  JsonTables take() { return std::move(tables_); }

  bool null() override { return scalar(nullptr); }
  bool boolean(bool value) override { return scalar(value); }
  bool number_integer(number_integer_t value) override { return scalar(value); }
  bool number_float(number_float_t value, const string_t&) override { return scalar(value); }
  bool binary(binary_t&) override { return false; }

  bool number_unsigned(number_unsigned_t value) override {
    if (table_ != Table::vocab) return scalar(value);
    if (value >= kMaxVocabularySize) {
      fail(ErrorKind::limit_exceeded, "a token has the id {}; the limit is {}", value,
           kMaxVocabularySize - 1);
    }
    tables_.ids.push_back(value);
    return true;
  }

  bool string(string_t& value) override {
    if (table_ != Table::merges) return scalar(std::move(value));
    if (depth_ > kTableDepth) {
      tables_.merge_halves.add(value);
      return true;
    }
    const std::string_view both = value;
    const std::size_t space = both.find(' ');
    if (space == std::string_view::npos) refuse();
    tables_.merge_halves.add(both.substr(0, space));
    tables_.merge_halves.add(both.substr(space + 1));
    return true;
  }

  bool key(string_t& name) override {
    if (table_ == Table::vocab) {
      tables_.spellings.add(name);
      return true;
    }
    if (depth_ == 1) in_model_ = name == "model";
    key_ = name;
    scalar(std::move(name));
    tables_.rest.back() = ':';
    return true;
  }

  bool start_object(std::size_t) override {
    if (table_ != Table::none) refuse();
    return at_model_key("vocab") ? start_table(Table::vocab) : open('{');
  }

  bool start_array(std::size_t) override {
    if (table_ == Table::merges && depth_ == kTableDepth) {
      ++depth_;
      pair_start_ = tables_.merge_halves.size();
      return true;
    }
    if (table_ != Table::none) refuse();
    // Only Unigram has a list here. Refusing now saves building it.
    if (at_model_key("vocab")) {
      fail(ErrorKind::unsupported, "the tokenizer model \"Unigram\" is not supported");
    }
    return at_model_key("merges") ? start_table(Table::merges) : open('[');
  }

  bool end_object() override { return close('}'); }
  bool end_array() override { return close(']'); }

  bool parse_error(std::size_t, const std::string&, const Json::exception& error) override {
    clean_text(text_, "the file");  // The better message, where the encoding is the cause.
    const std::string_view message = error.what();
    fail(ErrorKind::invalid_file, "the file is not valid JSON: {:.300}",
         message.substr(message.find(']') + 2));
  }

 private:
  enum class Table { none, vocab, merges };
  static constexpr int kTableDepth = 3;

  [[noreturn]] void refuse() const {
    if (table_ == Table::vocab) {
      fail(ErrorKind::invalid_file, "entry {} of the vocabulary has no id", tables_.ids.size() + 1);
    }
    fail(ErrorKind::invalid_file, "the merges must be pairs of strings");
  }

  bool at_model_key(std::string_view name) const {
    return in_model_ && depth_ == kTableDepth - 1 && key_ == name;
  }

  // Each value is followed by a comma, and closing a container takes back the last.
  bool scalar(const Json& value) {
    if (table_ != Table::none) refuse();
    tables_.rest.append(value.dump()).push_back(',');
    return true;
  }

  bool start_table(Table table) {
    scalar(nullptr);
    table_ = table;
    ++depth_;
    return true;
  }

  bool open(char bracket) {
    if (++depth_ > kMaxJsonDepth) {
      fail(ErrorKind::limit_exceeded, "the file nests deeper than {} levels", kMaxJsonDepth);
    }
    tables_.rest += bracket;
    return true;
  }

  bool close(char bracket) {
    if (table_ == Table::none) {
      if (tables_.rest.back() == ',') tables_.rest.pop_back();
      tables_.rest.append({bracket, ','});
    } else if (depth_ == kTableDepth) {
      table_ = Table::none;
    } else if (tables_.merge_halves.size() != pair_start_ + 2) {
      refuse();
    }
    --depth_;
    return true;
  }

  std::string_view text_;
  JsonTables tables_;
  Table table_ = Table::none;
  int depth_ = 0;
  bool in_model_ = false;
  std::string key_;
  std::size_t pair_start_ = 0;
};

}  // namespace

JsonTables split_json_tables(std::string_view text) {
  TableSplitter splitter(text);
  Json::sax_parse(text, &splitter);
  JsonTables tables = splitter.take();
  tables.rest.pop_back();
  return tables;
}

}  // namespace lockstep::tokenizer
