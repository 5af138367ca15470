// The error for a pass of libllama's that gave NaN.

#pragma once

#include "lockstep/error.h"

namespace lockstep::llama {

/// libllama's attention passes over the keys and values of every sequence, and only adds a mask to
/// the scores. So one sequence's NaN spoils the results of all that share its pass, and nothing
/// shows which was the cause. The caller finds out by running each of them again, alone.
class Overflow : public Error {
 public:
  Overflow() : Error(ErrorKind::invalid_argument, "the model's output for this input is NaN") {}
};

}  // namespace lockstep::llama
