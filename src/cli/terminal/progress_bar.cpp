#include "cli/terminal/progress_bar.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cli/terminal/output.h"

namespace lockstep::cli {
namespace {

std::string progress_text(const Progress& progress, const char* unit, double units_per_second) {
  constexpr std::array verbs{"Downloading", "Loading", "Converting", "Evaluating"};
  constexpr std::uint64_t bar_width = 16;
  const std::uint64_t total = std::max({progress.total, progress.done, std::uint64_t{1}});
  std::string text = fmt::format("{} [{:<{}}] {:3}%", verbs.at(static_cast<int>(progress.stage)),
                                 std::string(bar_width * progress.done / total, '='), bar_width,
                                 100 * progress.done / total);
  if (progress.stage == Progress::Stage::evaluate) {
    text += fmt::format(" of {} {}", total, unit);
  } else if (total > 1) {  // or else the size is not known yet
    text += fmt::format(" of {}", format_bytes(total));
  }
  if (units_per_second > 0 && progress.done < total) {
    text += fmt::format(", {:.0f} s left", (total - progress.done) / units_per_second);
  }
  return fmt::format("{}  {}", text, progress.item);
}

}  // namespace

ProgressBar::~ProgressBar() { end_line(); }

ProgressHandler ProgressBar::handler() {
  return [this](const Progress& progress) {
    update(progress);
    return !interrupts_.interrupted();
  };
}

void ProgressBar::update(const Progress& progress) {
  const bool on_terminal = is_terminal(stderr);
  const auto interval = std::chrono::milliseconds(on_terminal ? 100 : 5000);
  const Clock::time_point now = Clock::now();
  const bool is_download = progress.stage == Progress::Stage::download;
  if (progress.stage != first_.stage || progress.total != first_.total) {
    first_ = {.stage = progress.stage, .done = progress.done, .total = progress.total};
    started_ = now;
    // Local work that is over in a moment goes unmentioned; using the network never does.
    next_update_ = is_download ? now : now + interval;
  }
  if (now < next_update_) return;
  next_update_ = now + interval;

  const double seconds = std::chrono::duration<double>(now - started_).count();
  const bool has_rate = seconds > 1 && progress.done > first_.done;
  const std::string text =
      progress_text(progress, unit_, has_rate ? (progress.done - first_.done) / seconds : 0);
  on_terminal ? show_status(text) : note(text);
}

}  // namespace lockstep::cli
