#include "faults/sweep.h"

#include <execinfo.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <random>

#include "os/file.h"

namespace lockstep::testing {
namespace {

#ifdef NDEBUG
constexpr std::uint64_t kDefaultSample = 0;
#else
constexpr std::uint64_t kDefaultSample = 12;
#endif

/// A trial takes milliseconds, so one that takes this long has hung.
constexpr unsigned kHangSeconds = 60;
constexpr std::uint64_t kMaxReports = 16;

struct CallStack {
  void capture() { depth = backtrace(frames.data(), frames.size()); }
  void print(const char* title) const {
    std::fprintf(stderr, "%s (for addr2line):\n", title);
    backtrace_symbols_fd(frames.data(), depth, STDERR_FILENO);
  }

  std::array<void*, 48> frames;
  int depth;
};

/// What a child process leaves for its parent, however it ends.
struct SweepProgress {
  std::uint64_t calls;   // that a run without a fault makes
  std::uint64_t index;   // of the fault that is being tried
  std::uint64_t trials;  // in which the fault struck
  CallStack strike;
};

SweepProgress& sweep_progress() {
  static void* const shared = mmap(nullptr, sizeof(SweepProgress), PROT_READ | PROT_WRITE,
                                   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return *static_cast<SweepProgress*>(shared);
}

void report_abort(int /*signal*/) {
  CallStack stack{};
  stack.capture();
  stack.print("The process aborted here");
}

/// Ends the child if the trial fails. Otherwise, says whether the fault struck.
bool run_trial(const Scenario& scenario, const Fault& fault) {
  const ::testing::TestResult& result =
      *::testing::UnitTest::GetInstance()->current_test_info()->result();
  const int earlier_failures = result.total_part_count();
  sweep_progress().strike.depth = 0;
  alarm(kHangSeconds);
  Trial trial(fault);
  try {
    scenario(trial);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "with no fault armed: " << error.what();
  }
  if (result.total_part_count() > earlier_failures) std::_Exit(EXIT_FAILURE);
  return trial.struck();
}

std::size_t open_files() { return list_folder("/proc/self/fd").size(); }

/// The child's work: every fault from sweep_progress().index on.
[[noreturn]] void run_trials(const Scenario& scenario, Fault fault) {
  SweepProgress& progress = sweep_progress();
  progress.strike.capture();  // The first call loads a library, which allocates.
  injector_hooks().on_strike = [] { sweep_progress().strike.capture(); };
  std::signal(SIGABRT, report_abort);

  run_trial(scenario, fault);
  progress.calls = counted_calls();
  const std::size_t files = open_files();

  const char* setting = std::getenv("LOCKSTEP_FAULT_SAMPLE");
  const std::uint64_t sample = setting != nullptr ? std::stoull(setting) : kDefaultSample;
  const std::uint64_t stride = sample == 0 ? 1 : progress.calls / sample + 1;
  std::mt19937_64 random(progress.calls + (fault.lasts ? 1 : 0));
  // Threads make a few more calls in one run than in another, so the count is not an exact end.
  for (bool struck = false; struck || progress.index < progress.calls; progress.index += stride) {
    fault.index = progress.index + random() % stride;
    struck = run_trial(scenario, fault);
    progress.trials += struck ? 1 : 0;
  }
  // One that has not been struck shows that all still works.
  fault.index = Fault::kNever;
  run_trial(
      [&](Trial& trial) {
        scenario(trial);
        EXPECT_EQ(open_files(), files) << "a file was left open";
      },
      fault);
  // The usual exit would have a sanitizer report what nlohmann's constructors leak when they throw.
  std::_Exit(EXIT_SUCCESS);
}

std::string describe_fault(const Fault& fault) {
  constexpr std::array kCalls = {"allocation", "file call", "thread start"};
  return fmt::format("{} {} of {} by {}{}", kCalls[static_cast<int>(fault.resource)],
                     sweep_progress().index, sweep_progress().calls,
                     fault.side == Side::caller ? "the caller" : "other threads",
                     fault.lasts ? ", and all after it," : "");
}

/// Returns how many faults struck.
std::uint64_t sweep_one_kind(const Scenario& scenario, const Fault& fault) {
  SweepProgress& progress = sweep_progress();
  progress = {};
  do {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) run_trials(scenario, fault);
    int status = -1;
    waitpid(child, &status, 0);
    if (status == 0) break;
    ADD_FAILURE() << "failing " << describe_fault(fault) << " led to "
                  << (!WIFSIGNALED(status)          ? "the failure above"
                      : WTERMSIG(status) == SIGALRM ? "a hang"
                                                    : strsignal(WTERMSIG(status)));
    progress.strike.print("The call that failed");
    ++progress.trials;
    // The next calls would most likely show the same bug.
    progress.index += progress.calls / kMaxReports + 1;
  } while (progress.index < progress.calls);
  return progress.trials;
}

}  // namespace

bool Trial::attempt(const std::function<void()>& action) {
  arm(fault_);
  try {
    action();
    disarm();
    return true;
  } catch (const Error& error) {
    disarm();
    EXPECT_TRUE(struck()) << "an error without a fault: " << error.what();
    EXPECT_EQ(error.kind(), expected_kind()) << error.what();
  } catch (const std::exception& error) {
    disarm();
    ADD_FAILURE() << "not a lockstep::Error: " << error.what();
  }
  return false;
}

void sweep(std::initializer_list<Resource> resources, const Scenario& scenario) {
  std::uint64_t all_trials = 0;
  for (const Resource resource : resources) {
    std::uint64_t trials = 0;
    for (const Side side : {Side::caller, Side::other_threads}) {
      for (const bool lasts : {false, true}) {
        trials += sweep_one_kind(scenario, {.resource = resource, .side = side, .lasts = lasts});
      }
    }
    EXPECT_GT(trials, 0U) << "no fault struck resource " << static_cast<int>(resource);
    all_trials += trials;
  }
  fmt::print("{} faults were injected\n", all_trials);
}

}  // namespace lockstep::testing
