// The command `selftest`.

#include "lockstep/selftest.h"

#include <nlohmann/json.hpp>

#include "cli/flags.h"
#include "cli/terminal/output.h"
#include "protocol/reports.h"

namespace lockstep::cli {
namespace {

class SelftestCommand : public Command {
 public:
  Flags flags() override { return {{"--json", "", "Print an object", assign(json_, true)}}; }

  void run() override {
    const Selftest result = selftest();
    if (json_) {
      print_line(dump_json(protocol::selftest_json(result)));
    } else {
      for (const IsaSelftest& isa : result.instruction_sets) print_outcome(isa);
    }
    if (!result.passed()) {
      fail(ErrorKind::unsupported,
           "this build does not give the golden bits here, so its tokens may differ from those of "
           "other machines");
    }
  }

 private:
  static void print_outcome(const IsaSelftest& isa) {
    print_line(isa.failures.empty() ? fmt::format("{:<11} passed {} checks", isa.isa, isa.checks)
                                    : fmt::format("{:<11} FAILED {} of {} checks", isa.isa,
                                                  isa.failures.size(), isa.checks));
    for (const std::string& failure : isa.failures) print_line("  " + failure);
  }

  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_selftest() { return std::make_unique<SelftestCommand>(); }

}  // namespace lockstep::cli
