#include "model/runner.h"

#include "base/error.h"

namespace lockstep::model {

StepOutput Runner::guess(std::span<const Feed> /*feeds*/, const Shortcut& /*shortcut*/) {
  fail(ErrorKind::unsupported, "this runner cannot draft from the model itself");
}

}  // namespace lockstep::model
