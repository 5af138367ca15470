// Answers /completion requests, one to a line, for bench/first_token.py to time.
// Usage: bench_turns MODEL THREADS CONTEXT CACHE_DIR

#include <lockstep/lockstep.h>

#include <iostream>
#include <string>

int main(int argc, char** argv) try {
  if (argc != 5) {
    std::cerr << "usage: bench_turns MODEL THREADS CONTEXT CACHE_DIR\n";
    return 2;
  }
  lockstep::Engine engine({.model = argv[1],
                           .context_length = std::stoi(argv[3]),
                           .threads = std::stoi(argv[2]),
                           .cache_dir = argv[4]});
  std::cout << "ready\n" << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    const lockstep::Request request = lockstep::Request::from_json(line);
    std::cout << engine.generate(request.prompt, request.params).to_json() << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
