#include "batch/batch.h"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "jinja/template.h"

namespace lockstep::batch {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};
/// No further line starts while this much waits for a slow line or a slow reader.
constexpr std::size_t kMaxWaitingBytes = std::size_t{64} << 20;

/// Works on many lines at once, and hands their results over in order. A slow line holds back the
/// results after it, but not the work on them. Once one has thrown, no further line starts.
/// Destroying it stops the work.
class BatchWorkers {
 public:
  using Work = std::function<BatchResult(std::size_t index, std::stop_token stop)>;

  /// Starts on the indices from 0 up to `count`.
  BatchWorkers(std::size_t count, int threads, Work work);
  ~BatchWorkers();

  /// The next result, or nothing if it is not ready in time. If its work threw, this does.
  std::optional<BatchResult> next(std::chrono::milliseconds patience);

  /// Results that are ready and have not been handed over.
  std::size_t waiting() const;

 private:
  std::optional<std::size_t> take_index(const std::stop_token& stop);
  void run(const std::stop_token& stop);

  const Work work_;

  mutable std::mutex mutex_;
  std::condition_variable_any has_room_;
  std::condition_variable has_next_;
  std::size_t end_;             // the count, or the first index whose work threw
  std::exception_ptr failure_;  // what it threw
  std::size_t next_to_start_ = 0;
  std::size_t next_to_hand_over_ = 0;
  std::map<std::size_t, BatchResult> waiting_;
  std::size_t waiting_bytes_ = 0;

  std::vector<std::jthread> threads_;  // last, so that they end first
};

BatchWorkers::BatchWorkers(std::size_t count, int threads, Work work)
    : work_(std::move(work)), end_(count) {
  while (std::ssize(threads_) < threads && threads_.size() < count) {
    threads_.emplace_back([this](const std::stop_token& stop) { run(stop); });
  }
}

BatchWorkers::~BatchWorkers() {
  // All at once: a thread that was stopped last could start a line in the meantime.
  for (std::jthread& thread : threads_) thread.request_stop();
}

std::optional<std::size_t> BatchWorkers::take_index(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  has_room_.wait(lock, stop, [&] { return waiting_bytes_ < kMaxWaitingBytes; });
  if (stop.stop_requested() || next_to_start_ >= end_) return std::nullopt;
  return next_to_start_++;
}

void BatchWorkers::run(const std::stop_token& stop) {
  while (const std::optional<std::size_t> index = take_index(stop)) {
    try {
      BatchResult result = work_(*index, stop);
      const std::lock_guard lock(mutex_);
      waiting_bytes_ += waiting_.emplace(*index, std::move(result)).first->second.text.size();
    } catch (...) {
      // Nothing here allocates, since it may be memory that ran out.
      const std::lock_guard lock(mutex_);
      if (*index < end_) {
        end_ = *index;
        failure_ = std::current_exception();
      }
    }
    has_next_.notify_one();
  }
}

std::optional<BatchResult> BatchWorkers::next(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  const auto has_failed = [&] { return failure_ && next_to_hand_over_ == end_; };
  const auto is_ready = [&] { return has_failed() || waiting_.contains(next_to_hand_over_); };
  if (!has_next_.wait_for(lock, patience, is_ready)) return std::nullopt;
  if (has_failed()) std::rethrow_exception(failure_);
  BatchResult result = std::move(waiting_.extract(next_to_hand_over_++).mapped());
  waiting_bytes_ -= result.text.size();
  has_room_.notify_all();
  return result;
}

std::size_t BatchWorkers::waiting() const {
  const std::lock_guard lock(mutex_);
  return waiting_.size();
}

/// Templates print the date. Without the hour, two runs on one day give the same bytes.
std::int64_t start_of_today() {
  const std::chrono::seconds now(jinja::current_time());
  return std::chrono::seconds(std::chrono::floor<std::chrono::days>(now)).count();
}

/// Enough that a request is always ready for a free slot, and that short inputs fill an embedder's
/// pass.
int batch_threads(const server::Models& models, const server::Service& service) {
  constexpr int spare = 4;
  constexpr int for_embedding = 64;
  const bool embeds = models.embedder != nullptr || models.reranker != nullptr;
  return std::min(service.slots() + (embeds ? for_embedding : spare), options::kMaxQueue);
}

BatchResult run_batch_line(server::Service& service, const BatchStamp& stamp, const BatchLine& line,
                           std::stop_token stop) {
  if (line.problem) return problem_result(stamp, line);
  // 31 bits fit every client's integers.
  const auto seed = static_cast<std::int64_t>(hash_text(line.custom_id.value_or("")) >> 33);
  const server::HttpRequest request{.path = line.url,
                                    .body = line.body,
                                    .stop = std::move(stop),
                                    .id = fmt::format("{:016x}", line.hash),
                                    .time = stamp.time,
                                    .seed = seed,
                                    .repeatable = true};
  // Lines with hundreds of prompts each can fill the queue.
  constexpr int queue_is_full = 429;
  server::HttpResponse response = service.handle(request);
  while (response.status == queue_is_full && !request.stop.stop_requested()) {
    std::this_thread::sleep_for(kPollInterval);
    response = service.handle(request);
  }
  return response_result(stamp, line, std::move(response));
}

}  // namespace

Batch::Batch(std::vector<BatchLine> lines, std::string path, BatchOutput::Existing existing,
             Print print)
    : lines_(std::move(lines)),
      path_(std::move(path)),
      output_(path_, existing, lines_, std::move(print)) {}

int Batch::earlier_context() const {
  int context_length = 0;
  for (const BatchStamp& stamp : output_.earlier_stamps()) {
    context_length = std::max(context_length, stamp.context_length);
  }
  return context_length;
}

void Batch::run(Setup setup, const Print& note, const ProgressHandler& on_progress) {
  const BatchStamp stamp = choose_stamp(setup);
  output_.start();
  setup.options.max_queue = options::kMaxQueue;
  server::Service service(setup.models, std::move(setup.options));

  const std::size_t earlier = output_.results();
  if (earlier > 0) note(fmt::format("Resuming after {} of {} results", earlier, lines_.size()));
  const auto started = std::chrono::steady_clock::now();
  const std::vector<std::size_t>& to_do = output_.lines_to_do();
  BatchWorkers workers(to_do.size(), batch_threads(setup.models, service),
                       [&](std::size_t index, std::stop_token stop) {
                         return run_batch_line(service, stamp, lines_[to_do[index]],
                                               std::move(stop));
                       });
  try {
    for (auto index = to_do.begin(); index != to_do.end();) {
      const std::size_t failed = output_.failures();
      if (!on_progress({.stage = Progress::Stage::evaluate,
                        .item = failed > 0 ? fmt::format("{} failed", failed) : "",
                        .done = output_.results() + workers.waiting(),
                        .total = lines_.size()})) {
        fail(ErrorKind::cancelled, "interrupted");
      }
      std::optional<BatchResult> result = workers.next(kPollInterval);
      if (!result) continue;
      if (result->error) note(lines_[*index].place() + ": " + *result->error);
      output_.store(std::move(*result));
      ++index;
    }
  } catch (const Error& error) {
    output_.sync();
    fail(error.kind(), "{}; stopped after {} of {} results{}", error.what(), output_.results(),
         lines_.size(), output_.is_file() ? "; run it again to resume" : "");
  }
  output_.sync();

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
  note(fmt::format("{} answered, {} failed; {} in this run, in {:.1f} s",
                   output_.results() - output_.failures(), output_.failures(),
                   output_.results() - earlier, elapsed.count()));
  if (output_.failures() == output_.results())
    fail(ErrorKind::invalid_argument, "every request failed");
}

BatchStamp Batch::choose_stamp(const Setup& setup) const {
  const std::uint64_t settings = hash_settings(setup);
  const std::vector<BatchStamp>& earlier = output_.earlier_stamps();
  Format1Match match = Format1Match::no;
  for (const BatchStamp& stamp : earlier) {
    if (stamp.format == 1) match = match_format_1(setup, stamp.settings);
    if (stamp.format == 1 ? match != Format1Match::no : stamp.settings == settings) continue;
    fail_to_resume(
        fmt::format("{} was written with another model, template or tokenizer, or with flags "
                    "that change the answers{}",
                    path_, stamp.format == 1 ? format_1_advice(setup) : ""));
  }
  if (match != Format1Match::no && earlier.size() == 1 && !output_.lines_to_do().empty()) {
    notify(LogLevel::warning,
           "{} is in format 1, which cannot show whether the model's template or tokenizer has "
           "changed",
           path_);
  }
  if (match == Format1Match::without_newer_defaults && !output_.lines_to_do().empty()) {
    notify(LogLevel::warning,
           "the model's own typical_p, presence_penalty or frequency_penalty applies to the new "
           "results, "
           "and did not apply to those in format 1");
  }
  const Engine* engine = setup.models.engine;
  return {.time = earlier.empty() ? start_of_today() : earlier.front().time,
          .context_length = engine != nullptr ? engine->options().context_length : 0,
          .settings = settings};
}

}  // namespace lockstep::batch
