// Streams the answer to one question. Usage: example_hello [MODEL]

#include <lockstep/lockstep.h>

#include <iostream>

int main(int argc, char** argv) try {
  lockstep::EngineOptions options;
  if (argc > 1) options.model = argv[1];
  lockstep::Engine engine(options);

  lockstep::Generation answer = engine.chat(
      {{"system", "You are a helpful assistant."}, {"user", "What is the capital of France?"}},
      {.n_predict = 64, .seed = 1});
  while (const auto chunk = answer.next()) std::cout << chunk->delta.content << std::flush;
  std::cout << '\n';
} catch (const lockstep::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
