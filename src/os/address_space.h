// Helps a program to live within its memory. These act on the whole process, so they run only in
// `serve`, or when the host asks.
#pragma once

namespace lockstep {

/// An address-space limit also counts memory that is reserved and never used. glibc reserves 64 MiB
/// for each thread's heap arena and usually 8 MiB for its stack, so a few threads would use up a
/// small limit. Under a limit, this makes later threads share one arena and take smaller stacks.
void fit_allocator_to_address_limit();

/// Gives the system back the heap's free pages, such as those of an unloaded model's tokenizer.
/// glibc would keep them, and they would count as taken when the next model is to load.
void return_free_memory();

}  // namespace lockstep
