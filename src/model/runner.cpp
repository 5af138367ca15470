#include "model/runner.h"

#include "base/error.h"

namespace lockstep::model {

StepOutput Runner::guess(std::span<const Feed> /*feeds*/, const Shortcut& /*shortcut*/) {
  fail(ErrorKind::unsupported, "this runner cannot draft from the model itself");
}

StepOutput Runner::append_rows(SequenceId /*sequence*/, const InputRows& /*rows*/,
                               bool /*output*/) {
  fail(ErrorKind::unsupported, "this runner cannot read images or audio");
}

}  // namespace lockstep::model
