// Helps a program to live within `ulimit -v`. It changes the whole process, so the library never
// calls it.
#pragma once

namespace lockstep {

/// An address-space limit also counts memory that is reserved and never used. glibc reserves 64 MiB
/// for each thread's heap arena and usually 8 MiB for its stack, so a few threads would use up a
/// small limit. Under a limit, this makes later threads share one arena and take smaller stacks.
void fit_allocator_to_address_limit();

}  // namespace lockstep
