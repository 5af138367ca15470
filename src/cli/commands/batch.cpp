// The command `batch`.

#include "batch/batch.h"

#include <filesystem>

#include "batch/input.h"
#include "cli/flags.h"
#include "cli/service_flags.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "os/entry.h"

namespace lockstep::cli {
namespace {

class BatchCommand : public Command {
 public:
  Flags flags() override {
    const Flags own = {
        {.names = "-i,--input",
         .value_name = "FILE",
         .help = "One request on each line: in OpenAI's batch format, as a bare body, or as a "
                 "plain prompt. - is standard input",
         .apply = store(input_),
         .required = true},
        {.names = "-o,--output",
         .value_name = "FILE",
         .help = "The results. An unfinished file is resumed; - is standard output",
         .apply = store(output_),
         .required = true},
        {"--overwrite", "", "Start again, in place of the results that the output holds",
         assign(existing_, batch::BatchOutput::Existing::overwrite)},
        {"--url", "ROUTE", "The route for bare bodies and plain prompts. Unset goes by their form",
         store(lines_.url)},
        {"--text", "", "Take every line as a plain prompt, even one that looks like JSON",
         assign(lines_.is_text, true)},
        service_.request.folder.flag(),
    };
    return own + watched(service_.flags(), [this](const Flag& flag, const std::string&) {
             lines_.embeds |= names_of(flag).front() == "--embedding";
           });
  }

  void run() override {
    service_.check();
    service_.resolve_names();
    if (is_same_file(input_, output_)) {
      throw UsageError("-i and -o are the same file");
    }
    batch::Batch batch(batch::parse_batch(read_input_bytes(input_),
                                          input_ == "-" ? "standard input" : input_, lines_),
                       output_, existing_, print);
    LoadedModels loaded = service_.load(batch.earlier_context());
    ProgressBar bar("requests");
    batch.run({loaded.borrow(), service_.options(), service_.request.engine}, note, bar.handler());
  }

 private:
  ServiceFlags service_;
  batch::InputOptions lines_;
  std::string input_;
  std::string output_;
  batch::BatchOutput::Existing existing_ = batch::BatchOutput::Existing::resume;
};

}  // namespace

std::unique_ptr<Command> make_batch() { return std::make_unique<BatchCommand>(); }

}  // namespace lockstep::cli
