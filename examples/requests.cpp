// Answers the request bodies on standard input, one on each line, as the server's routes would.
// Prints a line for each: the result as JSON, or "error: " and the reason.
// Usage: example_requests [MODEL]

#include <lockstep/lockstep.h>

#include <iostream>
#include <string>

int main(int argc, char** argv) try {
  lockstep::EngineOptions options;
  if (argc > 1) options.model = argv[1];
  lockstep::Engine engine(options);

  for (std::string body; std::getline(std::cin, body);) {
    try {
      const auto [prompt, params] = lockstep::Request::from_json(body);
      std::cout << engine.generate(prompt, params).to_json() << '\n';
    } catch (const lockstep::Error& error) {
      std::cout << "error: " << error.what() << '\n';
    }
  }
} catch (const lockstep::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
