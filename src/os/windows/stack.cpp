// The room on a thread's stack on Windows.

#include "os/stack.h"

#include <windows.h>

namespace lockstep {

StackExtent thread_stack() {
  ULONG_PTR lowest = 0;
  ULONG_PTR top = 0;
  GetCurrentThreadStackLimits(&lowest, &top);
  return {lowest, top - lowest};
}

}  // namespace lockstep
