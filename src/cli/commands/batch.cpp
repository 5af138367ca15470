#include <algorithm>

#include "base/hash.h"
#include "base/log.h"
#include "batch/output.h"
#include "batch/settings.h"
#include "batch/workers.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "cli/service_flags.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "jinja/template.h"

namespace lockstep::cli {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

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
  return std::min(service.slots() + (embeds ? for_embedding : spare), server::kMaxQueue);
}

batch::BatchResult run_batch_line(server::Service& service, const batch::BatchStamp& stamp,
                                  const batch::BatchLine& line, std::stop_token stop) {
  if (line.problem) return batch::problem_result(stamp, line);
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
  return batch::response_result(stamp, line, std::move(response));
}

/// The context size that earlier results were computed with, or 0.
int earlier_context(const batch::BatchOutput& output) {
  int context_length = 0;
  for (const batch::BatchStamp& stamp : output.earlier_stamps()) {
    context_length = std::max(context_length, stamp.context_length);
  }
  return context_length;
}

class BatchCommand : public Command {
 public:
  Flags flags() override {
    const Flags own = {
        {.names = "-i,--input",
         .value_name = "FILE",
         .help = "Requests in OpenAI's batch format, one on each line; - is standard input",
         .apply = store(input_),
         .required = true},
        {.names = "-o,--output",
         .value_name = "FILE",
         .help = "The results. An unfinished file is resumed; - is standard output",
         .apply = store(output_),
         .required = true},
        {"--overwrite", "", "Start again, in place of the results that the output holds",
         assign(existing_, batch::BatchOutput::Existing::overwrite)},
    };
    return own + service_.flags();
  }

  void run() override {
    service_.check();
    if (std::error_code missing; std::filesystem::equivalent(input_, output_, missing)) {
      throw UsageError("-i and -o are the same file");
    }
    lines_ =
        batch::parse_batch(read_input_bytes(input_), input_ == "-" ? "standard input" : input_);
    batch::BatchOutput output(output_, existing_, lines_, print);

    LoadedModels loaded = service_.load(earlier_context(output));
    const server::Models models = loaded.borrow();
    server::ServiceOptions options = service_.options();
    const batch::BatchStamp stamp = choose_stamp(output, models, options);
    output.start();
    options.chat.template_time = stamp.time;
    options.max_queue = server::kMaxQueue;
    server::Service service(models, std::move(options));

    const std::size_t earlier = output.results();
    if (earlier > 0) note(fmt::format("Resuming after {} of {} results", earlier, lines_.size()));
    const auto started = std::chrono::steady_clock::now();
    batch::BatchWorkers workers(output.lines_to_do().size(), batch_threads(models, service),
                                [&](std::size_t index, std::stop_token stop) {
                                  return run_batch_line(service, stamp,
                                                        lines_[output.lines_to_do()[index]],
                                                        std::move(stop));
                                });
    try {
      collect(workers, output);
    } catch (const Error& error) {
      output.sync();
      fail(error.kind(), "{}; stopped after {} of {} results{}", error.what(), output.results(),
           lines_.size(), output.is_file() ? "; run it again to resume" : "");
    }
    output.sync();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
    note(fmt::format("{} answered, {} failed; {} in this run, in {:.1f} s",
                     output.results() - output.failures(), output.failures(),
                     output.results() - earlier, elapsed.count()));
    if (output.failures() == output.results()) {
      fail(ErrorKind::invalid_argument, "every request failed");
    }
  }

 private:
  /// The stamp for this run's results. Other settings than the earlier results' are an error.
  batch::BatchStamp choose_stamp(const batch::BatchOutput& output, const server::Models& models,
                                 const server::ServiceOptions& options) const {
    const batch::BatchSettings settings =
        batch::hash_batch_settings(models, options, service_.given_context());
    const std::vector<batch::BatchStamp>& earlier = output.earlier_stamps();
    for (const batch::BatchStamp& stamp : earlier) {
      if (stamp.settings == settings.in_format(stamp.format)) continue;
      batch::fail_to_resume(
          fmt::format("{} was written with another model, template or tokenizer, or with flags "
                      "that change the answers",
                      output_));
    }
    if (earlier.size() == 1 && earlier.front().format == 1 && !output.lines_to_do().empty()) {
      notify(LogLevel::warning,
             "{} is in format 1, which cannot show whether the model's template or tokenizer has "
             "changed",
             output_);
    }
    return {
        .time = earlier.empty() ? start_of_today() : earlier.front().time,
        .context_length = models.engine != nullptr ? models.engine->options().context_length : 0,
        .settings = settings.format_2};
  }

  void collect(batch::BatchWorkers& workers, batch::BatchOutput& output) const {
    ProgressBar bar("requests");
    const ProgressHandler show = bar.handler();
    for (auto index = output.lines_to_do().begin(); index != output.lines_to_do().end();) {
      const std::size_t failed = output.failures();
      if (!show({.stage = Progress::Stage::evaluate,
                 .item = failed > 0 ? fmt::format("{} failed", failed) : "",
                 .done = output.results() + workers.waiting(),
                 .total = lines_.size()})) {
        fail(ErrorKind::cancelled, "interrupted");
      }
      std::optional<batch::BatchResult> result = workers.next(kPollInterval);
      if (!result) continue;
      if (result->error) note(lines_[*index].place() + ": " + *result->error);
      output.store(std::move(*result));
      ++index;
    }
  }

  ServiceFlags service_;
  std::string input_;
  std::string output_;
  batch::BatchOutput::Existing existing_ = batch::BatchOutput::Existing::resume;
  std::vector<batch::BatchLine> lines_;
};

}  // namespace

std::unique_ptr<Command> make_batch() { return std::make_unique<BatchCommand>(); }

}  // namespace lockstep::cli
