#include "cli/terminal/history.h"

#include <nlohmann/json.hpp>

#include <span>

#include "base/json_reader.h"
#include "base/log.h"
#include "base/strings.h"
#include "os/entry.h"
#include "os/environment.h"
#include "os/file.h"

namespace lockstep::cli {
namespace {

constexpr std::string_view kHistoryHeader = "lockstep history 1";
constexpr std::size_t kMaxHistoryBytes = std::size_t{1} << 20;
// One pasted document should not push out everything else.
constexpr std::size_t kMaxHistoryEntryBytes = std::size_t{64} << 10;

std::string variable_or_empty(const char* name) { return environment_variable(name).value_or(""); }

// The XDG specification says to ignore a relative path.
std::filesystem::path usual_history_path() {
  const std::filesystem::path state = variable_or_empty("XDG_STATE_HOME");
  if (state.is_absolute()) return state / "lockstep/history";
  const std::filesystem::path home = variable_or_empty(kHomeVariable);
  return home.empty() ? home : home / ".local/state/lockstep/history";
}

std::vector<std::string> read_entries(const std::filesystem::path& path) {
  if (!exists(path)) return {};
  const std::string text = read_text_file(path, 2 * kMaxHistoryBytes);
  const std::vector<std::string_view> rows = words(text, "\n");
  if (rows.empty()) return {};
  if (rows.front() != kHistoryHeader) {
    fail(ErrorKind::invalid_file, "{} does not start with '{}'", path.string(), kHistoryHeader);
  }
  std::vector<std::string> entries;
  for (const std::string_view row : std::span(rows).subspan(1)) {
    entries.push_back(JsonReader::parse(row, "an entry of " + path.string()).text());
  }
  return entries;
}

void write_entries(const std::filesystem::path& path, const std::vector<std::string>& entries) {
  std::vector<std::string> rows;  // from the newest
  std::size_t bytes = kHistoryHeader.size() + 1;
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    std::string row = dump_json(*entry) + '\n';
    bytes += row.size();
    if (bytes > kMaxHistoryBytes || rows.size() == HistoryFile::kMaxEntries) break;
    rows.push_back(std::move(row));
  }
  std::string text = std::string(kHistoryHeader) + '\n';
  for (auto row = rows.rbegin(); row != rows.rend(); ++row) text += *row;

  create_private_folder(path.parent_path());
  AtomicFile file(path, AtomicFile::Access::owner_only);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

}  // namespace

HistoryFile::HistoryFile(bool is_on) {
  if (is_on && variable_or_empty("LOCKSTEP_NO_HISTORY").empty()) path_ = usual_history_path();
}

std::vector<std::string> HistoryFile::read() try {
  return path_.empty() ? std::vector<std::string>() : read_entries(path_);
} catch (const std::runtime_error& error) {
  give_up(error);
  return {};
}

void HistoryFile::add(const std::string& entry) try {
  if (path_.empty() || entry.size() > kMaxHistoryEntryBytes) return;
  std::vector<std::string> entries = read_entries(path_);
  if (!entries.empty() && entries.back() == entry) return;
  entries.push_back(entry);
  write_entries(path_, entries);
} catch (const std::runtime_error& error) {
  give_up(error);
}

void HistoryFile::give_up(const std::exception& error) {
  notify(LogLevel::warning, "this chat's history is not kept: {}", error.what());
  path_.clear();
}

}  // namespace lockstep::cli
