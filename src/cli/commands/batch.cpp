// The command `batch`.

#include "batch/batch.h"

#include <filesystem>

#include "cli/flags.h"
#include "cli/service_flags.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"

namespace lockstep::cli {
namespace {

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
    batch::Batch batch(
        batch::parse_batch(read_input_bytes(input_), input_ == "-" ? "standard input" : input_),
        output_, existing_, print);
    LoadedModels loaded = service_.load(batch.earlier_context());
    ProgressBar bar("requests");
    batch.run({loaded.borrow(), service_.options(), service_.request.engine}, note, bar.handler());
  }

 private:
  ServiceFlags service_;
  std::string input_;
  std::string output_;
  batch::BatchOutput::Existing existing_ = batch::BatchOutput::Existing::resume;
};

}  // namespace

std::unique_ptr<Command> make_batch() { return std::make_unique<BatchCommand>(); }

}  // namespace lockstep::cli
