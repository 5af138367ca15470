// Prints the machine's read bandwidth in bytes per second: bench_bandwidth THREADS MEGABYTES.
// Decoding is held to this figure, so it is the best of several ways to read, not a plain loop's.

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "os/memory.h"
#include "os/thread_pool.h"

namespace {

// One word of a cache line brings in all of it.
std::uint64_t read_lines(const std::byte* data, std::size_t bytes, std::size_t streams,
                         std::size_t prefetch_bytes) {
  std::uint64_t sum = 0;
  const std::size_t stream_bytes = bytes / streams;
  for (std::size_t at = 0; at < stream_bytes; at += 64) {
    for (const std::byte* line = data + at; line < data + bytes; line += stream_bytes) {
      if (prefetch_bytes > 0) __builtin_prefetch(line + prefetch_bytes, 0, 2);
      sum += static_cast<std::uint64_t>(*line);
    }
  }
  return sum;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 3) {
    fmt::print(stderr, "usage: bench_bandwidth THREADS MEGABYTES\n");
    return 2;
  }
  lockstep::ThreadPool pool(std::stoi(argv[1]));
  const std::size_t share = (static_cast<std::size_t>(std::stoi(argv[2])) / pool.size()) << 20;
  const lockstep::Memory memory(share * pool.size());
  std::memset(memory.data(), 1, memory.size());
  std::atomic<std::uint64_t> sink;
  double best = 0;
  for (const std::size_t streams : {1, 2, 4, 8}) {
    for (const std::size_t prefetch_bytes : {0, 1024, 4096}) {
      std::vector<double> rates;
      for (int pass = 0; pass < 5; ++pass) {
        const auto start = std::chrono::steady_clock::now();
        pool.for_each(pool.size(), [&](std::size_t i, int) {
          sink += read_lines(memory.data() + i * share, share, streams, prefetch_bytes);
        });
        const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        rates.push_back(static_cast<double>(memory.size()) / time.count());
      }
      std::sort(rates.begin(), rates.end());
      fmt::print(stderr, "{} streams, prefetch {}: {:.1f} GB/s\n", streams, prefetch_bytes,
                 rates[2] / 1e9);
      best = std::max(best, rates[2]);
    }
  }
  fmt::print("{:.0f}\n", best);
}
