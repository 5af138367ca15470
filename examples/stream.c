// Streams the answer to one question through the C ABI. Usage: example_stream ['{"model": "..."}']

#include <lockstep/lockstep_c.h>
#include <stdio.h>

static int32_t print_chunk(void* user, const char* content, const char* json) {
  (void)user;
  (void)json;
  return fputs(content, stdout) == EOF || fflush(stdout) == EOF;
}

int main(int argc, char** argv) {
  const char* request =
      "{\"messages\": [{\"role\": \"system\", \"content\": \"You are a helpful assistant.\"},"
      "                {\"role\": \"user\", \"content\": \"What is the capital of France?\"}],"
      " \"max_tokens\": 64, \"seed\": 1}";

  lockstep_engine* engine = lockstep_engine_load(argc > 1 ? argv[1] : NULL, NULL, NULL);
  lockstep_generation* answer = engine ? lockstep_generation_start(engine, request) : NULL;
  const int failed = !answer || lockstep_generation_stream(answer, print_chunk, NULL) < 0;
  if (failed) {
    fprintf(stderr, "%s\n", lockstep_last_error());
  } else {
    putchar('\n');
  }
  lockstep_generation_free(answer);
  lockstep_engine_free(engine);
  return failed;
}
