/* Lockstep's C ABI: all that liblockstep exports. docs/c-api.md describes each JSON object.
 *
 * Failure    A constructor returns null, and most other functions a negative lockstep_status.
 *            lockstep_last_error() then says why. No call aborts or lets an exception out.
 * Ownership  Arguments are borrowed until the call returns. What comes back through a `char**` or
 *            another non-const `T**` is yours, to release with lockstep_free(); it is null after a
 *            failure. What comes back as `const T*` is a view, which lasts as long as its function
 *            says. An output may not be null unless it is called optional.
 * Handles    Each has a free function, which accepts null. A handle keeps alive all that it needs,
 *            so free them in any order, even while another thread is using one. Using a freed
 *            handle is LOCKSTEP_INVALID_ARGUMENT.
 * Threads    Any thread may make any call. Where two calls cannot run together, they take turns.
 * Callbacks  They may run on the library's threads, and must not throw or jump. Within one, you
 *            may use tokenizers, errors and the free functions; a call that could deadlock is
 *            refused. A lockstep_chunk_fn alone may call anything.
 * Text       UTF-8. It ends at a NUL unless a size comes with it, and returned text always has a
 *            NUL after it. Null in place of an `options` object is the same as "{}". An unknown
 *            option is an error, and new releases add fields to the objects that they return.
 */
#ifndef LOCKSTEP_LOCKSTEP_C_H
#define LOCKSTEP_LOCKSTEP_C_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stddef.h>
#include <stdint.h>

#ifndef LOCKSTEP_API
#ifdef __GNUC__
#define LOCKSTEP_API __attribute__((visibility("default")))
#else
#define LOCKSTEP_API
#endif
#endif

/* The number in the library's name. Under one number, functions are added and never changed. */
#define LOCKSTEP_ABI_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lockstep_engine lockstep_engine;
typedef struct lockstep_generation lockstep_generation;
typedef struct lockstep_embedder lockstep_embedder;
typedef struct lockstep_service lockstep_service;
typedef struct lockstep_exchange lockstep_exchange;
typedef struct lockstep_tokenizer lockstep_tokenizer;
typedef struct lockstep_sampler lockstep_sampler;
typedef struct lockstep_branches lockstep_branches;
typedef struct lockstep_mtp lockstep_mtp;

typedef int32_t lockstep_token;

/* ---- Statuses, errors and notices ---- */

typedef int32_t lockstep_status;
enum {
  LOCKSTEP_OK = 0,
  LOCKSTEP_PENDING = 1, /* The timeout passed first. Call again. */
  LOCKSTEP_END = 2,     /* There is nothing more to read. */
  /* The call is malformed: a null pointer, a freed handle, an unknown flag, bad options. */
  LOCKSTEP_INVALID_ARGUMENT = -1,
  /* Memory ran out, or your buffer is too small. */
  LOCKSTEP_ALLOCATION_FAILED = -2,
  /* The work failed: a bad request, schema or file, a token that the grammar rejects. */
  LOCKSTEP_EXCEPTION = -3
};

/* These describe this thread's last failure. The views last until its next one. */
LOCKSTEP_API lockstep_status lockstep_last_status(void);
LOCKSTEP_API const char* lockstep_last_error(void);
/* "invalid_argument", "invalid_file", "unsupported", "not_found", "limit_exceeded",
 * "out_of_memory", "io", "cancelled" or "internal". */
LOCKSTEP_API const char* lockstep_last_error_kind(void);

/* For a constraint's callback, to say why it is about to fail. */
LOCKSTEP_API void lockstep_set_error(const char* message);

LOCKSTEP_API void lockstep_free(void* memory);

/* The release, such as "0.1.0". The view lasts for ever. */
LOCKSTEP_API const char* lockstep_version(void);
LOCKSTEP_API int32_t lockstep_abi_version(void);

/* Checks in about a second that this machine computes the golden bits, and gives what
 * `lockstep selftest --json` prints. `passed` is set to 1 or 0, and `json` is optional. */
LOCKSTEP_API lockstep_status lockstep_selftest(int32_t* passed, char** json);

enum { LOCKSTEP_LOG_DEBUG = 0, LOCKSTEP_LOG_INFO = 1, LOCKSTEP_LOG_WARNING = 2 };
typedef void (*lockstep_log_fn)(void* user, int32_t level, const char* message);

/* Sets where the process's notices go, one call at a time; null drops them, as at the start. Once
 * this returns, the earlier callback is not called again. */
LOCKSTEP_API lockstep_status lockstep_set_log(lockstep_log_fn log, void* user);

/* `stage` is "download", "load" or "convert", in bytes; "evaluate", in tokens; or "bench", in
 * tests. Return 0 to go on, and anything else to fail the call as "cancelled". It is always
 * optional, and is not called after the call that took it has returned. */
typedef int32_t (*lockstep_progress_fn)(void* user, const char* stage, const char* item,
                                        uint64_t done, uint64_t total);

/* For event loops: says that a read may no longer have to wait. It runs on the library's thread,
 * and must return at once. */
typedef void (*lockstep_wake_fn)(void* user);

/* A lockstep_wake_fn that runs none of your code. It writes eight bytes to the non-blocking
 * eventfd or pipe whose number is `(int)(intptr_t)user`. */
LOCKSTEP_API void lockstep_wake_descriptor(void* user);

/* ---- Model files and memory ---- */

/* A model is a GGUF file, a Hugging Face folder, or `owner/name[:quant]`. */

/* Downloads a model if need be, and says where it lies. Options: `update`. */
LOCKSTEP_API lockstep_status lockstep_model_pull(const char* model, const char* options,
                                                 lockstep_progress_fn progress, void* user,
                                                 char** path);
/* The models in the Hugging Face cache, as a list of {"name", "path", "bytes"}. */
LOCKSTEP_API lockstep_status lockstep_model_list(char** json);
/* Writes a GGUF file. Options: `quant`, `threads`, `lora`, which are adapters to merge, and
 * `force`, which replaces a destination that is not a GGUF file. */
LOCKSTEP_API lockstep_status lockstep_model_convert(const char* model, const char* destination,
                                                    const char* options,
                                                    lockstep_progress_fn progress, void* user);

enum { LOCKSTEP_FIT_SUCCESS = 0, LOCKSTEP_FIT_FAILURE = 1, LOCKSTEP_FIT_ERROR = 2 };

/* Whether lockstep_engine_load() would find the memory for these options, from the model's header
 * alone. `info` is optional: the fitted context and the breakdown, unless there is an error. */
LOCKSTEP_API int32_t lockstep_model_fit(const char* options, lockstep_progress_fn progress,
                                        void* user, char** info);

/* ---- Engines ---- */

/* Options: `model`, `quant`, `context_length`, `threads`, `defaults` and the other fields of the
 * C++ EngineOptions. Requests from any threads run in the same steps. */
LOCKSTEP_API lockstep_engine* lockstep_engine_load(const char* options,
                                                   lockstep_progress_fn progress, void* user);
/* The model is unloaded once the handles that were made from it are freed too. */
LOCKSTEP_API void lockstep_engine_free(lockstep_engine* engine);

/* What `lockstep info --json` prints, with the `options` in force. */
LOCKSTEP_API lockstep_status lockstep_engine_info(lockstep_engine* engine, char** json);
/* What is running, and counters since the load. */
LOCKSTEP_API lockstep_status lockstep_engine_status(lockstep_engine* engine, char** json);

/* What a request would run, without running it: {"prompt": the text that its template renders,
 * "tokens", "params": every parameter with the seed drawn, "template_time"}. */
LOCKSTEP_API lockstep_status lockstep_engine_pin(lockstep_engine* engine, const char* request,
                                                 char** json);

/* Writes `tokens` and the state that the prefix cache holds for them. */
LOCKSTEP_API lockstep_status lockstep_engine_save_session(lockstep_engine* engine, const char* path,
                                                          const lockstep_token* tokens,
                                                          size_t count);
/* Puts a session's state in the prefix cache, and gives its tokens. */
LOCKSTEP_API lockstep_status lockstep_engine_load_session(lockstep_engine* engine, const char* path,
                                                          lockstep_token** tokens, size_t* count);
LOCKSTEP_API lockstep_status lockstep_engine_clear_cache(lockstep_engine* engine);
/* For when the system is short of memory. Gives it back all that can be computed again. It waits
 * for the current step, and changes no token. `bytes` is optional: about how much that was. */
LOCKSTEP_API lockstep_status lockstep_engine_release_memory(lockstep_engine* engine,
                                                            uint64_t* bytes);

/* Gives what `lockstep bench --json` prints. Options: `tests`, `repeats`, `seed`. */
LOCKSTEP_API lockstep_status lockstep_engine_bench(lockstep_engine* engine, const char* options,
                                                   lockstep_progress_fn progress, void* user,
                                                   char** json);

/* Whether this engine generates the tokens of a result that has `return_tokens`, as
 * `lockstep verify --json` prints it: {"match", "tokens_matched", "mismatch", ...}. */
LOCKSTEP_API lockstep_status lockstep_engine_verify(lockstep_engine* engine, const char* result,
                                                    char** json);

/* ---- Generating ---- */

/* Starts the body of a chat completion (`messages`), a /completion (`prompt`) or an /infill
 * (`input_prefix`), and returns at once. Whatever is wrong with it is reported here. */
LOCKSTEP_API lockstep_generation* lockstep_generation_start(lockstep_engine* engine,
                                                            const char* request);
/* Runs again the request of a result that has `return_tokens`, with its tokens as the draft. The
 * result of a cancelled generation goes on to the end. Its text is not parsed as a chat's. */
LOCKSTEP_API lockstep_generation* lockstep_generation_replay(lockstep_engine* engine,
                                                             const char* result);
/* Cancels it too. */
LOCKSTEP_API void lockstep_generation_free(lockstep_generation* generation);

/* Waits up to `timeout_ms`, or if that is negative without limit, for the next chunk. Returns
 * LOCKSTEP_OK with a chunk, LOCKSTEP_PENDING, LOCKSTEP_END, or the request's failure.
 *
 * Both outputs are optional. `content` is what the chunk adds to the answer, cut at any NUL, for
 * callers that have no JSON reader. `json` is {"type": "progress" | "output" | "finished", "index",
 * "seed", "text", "tokens", "delta": as in OpenAI's chat chunks, ...}. */
LOCKSTEP_API lockstep_status lockstep_generation_next(lockstep_generation* generation,
                                                      int32_t timeout_ms, char** content,
                                                      char** json);

/* Its arguments are those of lockstep_generation_next(), as views. Return 0 to go on, and anything
 * else to cancel the generation and hear no more of it. */
typedef int32_t (*lockstep_chunk_fn)(void* user, const char* content, const char* json);

/* Calls `on_chunk` on this thread for each chunk, and returns LOCKSTEP_OK after the last. */
LOCKSTEP_API lockstep_status lockstep_generation_stream(lockstep_generation* generation,
                                                        lockstep_chunk_fn on_chunk, void* user);

/* Waits likewise for the end, dropping unread chunks, and gives the /completion result: an object,
 * or a list of them for several choices. A chat's has the reply as OpenAI's `message`. */
LOCKSTEP_API lockstep_status lockstep_generation_result(lockstep_generation* generation,
                                                        int32_t timeout_ms, char** json);

/* Read until LOCKSTEP_PENDING after this call and after each wake. Null removes the callback. Once
 * it is replaced or the handle is freed, it is not called again. */
LOCKSTEP_API lockstep_status lockstep_generation_on_ready(lockstep_generation* generation,
                                                          lockstep_wake_fn wake, void* user);

/* Ends every choice within one step. The chunks and the result can still be read. */
LOCKSTEP_API lockstep_status lockstep_generation_cancel(lockstep_generation* generation);
/* Closes any open reasoning block, as if its budget had run out. */
LOCKSTEP_API lockstep_status lockstep_generation_end_reasoning(lockstep_generation* generation);

/* ---- Embeddings and reranking ---- */

/* Options: `model`, `quant`, `pooling`, `context_length`, `threads`, `isa`, `batch_size`. The
 * pooling "rank" asks for a reranker, and makes the default model one. */
LOCKSTEP_API lockstep_embedder* lockstep_embedder_load(const char* options,
                                                       lockstep_progress_fn progress, void* user);
LOCKSTEP_API void lockstep_embedder_free(lockstep_embedder* embedder);

/* The model's facts, with its `pooling` and `context_length`. `width` is an embedding's length. */
LOCKSTEP_API lockstep_status lockstep_embedder_info(lockstep_embedder* embedder, char** json);
/* As lockstep_engine_release_memory(). */
LOCKSTEP_API lockstep_status lockstep_embedder_release_memory(lockstep_embedder* embedder,
                                                              uint64_t* bytes);

/* The request is {"input": a text, or a list of texts and token lists, "pooling", "normalize",
 * "dimensions", "truncate"}. `values` is [rows][width]: a row for each input, or under the pooling
 * "none" for each token. `json` is optional: a list of {"rows", "tokens", "truncated"}. */
LOCKSTEP_API lockstep_status lockstep_embedder_embed(lockstep_embedder* embedder,
                                                     const char* request,
                                                     lockstep_progress_fn progress, void* user,
                                                     float** values, size_t* rows, size_t* width,
                                                     char** json);

/* The request is {"query", "documents", "instruction", "truncate"}. Gives a list of {"index",
 * "score", "tokens", "truncated"}, the best first. */
LOCKSTEP_API lockstep_status lockstep_embedder_rerank(lockstep_embedder* embedder,
                                                      const char* request,
                                                      lockstep_progress_fn progress, void* user,
                                                      char** json);

/* ---- The server's routes, without a socket ---- */

/* Two of the models may be null, and their routes then answer 501. Options: `aliases`,
 * `max_queue`, `request_timeout_seconds`, `ping_interval_seconds` and others. */
LOCKSTEP_API lockstep_service* lockstep_service_create(lockstep_engine* engine,
                                                       lockstep_embedder* embedder,
                                                       lockstep_embedder* reranker,
                                                       const char* options);
LOCKSTEP_API void lockstep_service_free(lockstep_service* service);

/* Starts a request such as "POST", "/v1/chat/completions" and returns at once. A bad request is a
 * response with an error status, as over HTTP.
 *
 * Options: `id`, `time`, `seed` and `repeatable`. Given those four, any service with the same
 * model and options gives the same answer, so one can take over from another. Also `tenant`:
 * exchanges that name different tenants share no cached prefix, draft history, stored response,
 * slot or metric. */
LOCKSTEP_API lockstep_exchange* lockstep_exchange_start(lockstep_service* service,
                                                        const char* method, const char* path,
                                                        const char* body, size_t body_size,
                                                        const char* options);
/* Cancels it too. */
LOCKSTEP_API void lockstep_exchange_free(lockstep_exchange* exchange);

/* Waits as lockstep_generation_next() does, until the response has begun, and gives {"status",
 * "content_type", "headers"}. */
LOCKSTEP_API lockstep_status lockstep_exchange_head(lockstep_exchange* exchange, int32_t timeout_ms,
                                                    char** json);
/* Waits likewise for more of the body: all of it, or one or more whole server-sent events. `size`
 * is optional. */
LOCKSTEP_API lockstep_status lockstep_exchange_next(lockstep_exchange* exchange, int32_t timeout_ms,
                                                    char** data, size_t* size);
/* As lockstep_generation_on_ready(). */
LOCKSTEP_API lockstep_status lockstep_exchange_on_ready(lockstep_exchange* exchange,
                                                        lockstep_wake_fn wake, void* user);
/* Ends the work within one step. The response is then a 503, or a stream's last event says so. */
LOCKSTEP_API lockstep_status lockstep_exchange_cancel(lockstep_exchange* exchange);

/* ---- Tokenizers, templates and grammars ---- */

/* Reads no weights, so the model may be of any architecture, or only a vocabulary. */
LOCKSTEP_API lockstep_tokenizer* lockstep_tokenizer_load(const char* model,
                                                         lockstep_progress_fn progress, void* user);
/* These two give a new handle, which does not keep the weights loaded. */
LOCKSTEP_API lockstep_tokenizer* lockstep_engine_tokenizer(lockstep_engine* engine);
LOCKSTEP_API lockstep_tokenizer* lockstep_embedder_tokenizer(lockstep_embedder* embedder);
LOCKSTEP_API void lockstep_tokenizer_free(lockstep_tokenizer* tokenizer);

/* {"size", "bos": an id or null, "eos": likewise, "end_tokens", "control_tokens"} */
LOCKSTEP_API lockstep_status lockstep_tokenizer_info(lockstep_tokenizer* tokenizer, char** json);

enum {
  LOCKSTEP_ADD_SPECIAL = 1,   /* encode: add BOS and the like, if the model asks for them */
  LOCKSTEP_PARSE_SPECIAL = 2, /* encode: text that spells a control token becomes that token */
  LOCKSTEP_RENDER_SPECIAL = 4 /* decode: control tokens give their text */
};

LOCKSTEP_API lockstep_status lockstep_tokenizer_encode(lockstep_tokenizer* tokenizer,
                                                       const char* text, size_t size,
                                                       uint32_t flags, lockstep_token** tokens,
                                                       size_t* count);
/* Gives valid UTF-8. `size` is optional. */
LOCKSTEP_API lockstep_status lockstep_tokenizer_decode(lockstep_tokenizer* tokenizer,
                                                       const lockstep_token* tokens, size_t count,
                                                       uint32_t flags, char** text, size_t* size);
/* Copies a token's bytes, which may be part of a character, with no NUL after them. `size` is set
 * to their number even if `capacity` is less; that is LOCKSTEP_ALLOCATION_FAILED, and copies
 * nothing. */
LOCKSTEP_API lockstep_status lockstep_tokenizer_piece(lockstep_tokenizer* tokenizer,
                                                      lockstep_token token, char* buffer,
                                                      size_t capacity, size_t* size);

/* Renders a Jinja template with the variables of a JSON object. `size` is optional. For a chat
 * request and a model's own template, see lockstep_engine_pin(). */
LOCKSTEP_API lockstep_status lockstep_template_render(const char* source, const char* variables,
                                                      char** text, size_t* size);

/* A JSON Schema as GBNF, whose start rule is `root`. Options: `max_whitespace`. */
LOCKSTEP_API lockstep_status lockstep_schema_to_grammar(const char* schema, const char* options,
                                                        char** grammar);

/* ---- Your own constraint engine ---- */

/* A state is a position in a language of allowed outputs. Its answers must depend on the accepted
 * tokens alone. One thread at a time uses a state, but others may be using its clones.
 *
 * A callback fails by calling lockstep_set_error() and returning null or a negative number. That
 * ends its own request only. */
typedef struct lockstep_constraint_callbacks {
  size_t struct_size; /* sizeof(lockstep_constraint_callbacks), so that members can be added */

  /* The state at the start of a grammar, whose whole text it gets. */
  void* (*create)(void* user, const char* grammar, size_t size);
  /* Speculation takes a copy for each drafted token, so it should be cheap. */
  void* (*clone)(void* user, void* state);
  void (*destroy)(void* user, void* state);
  /* Sets the bits of the allowed tokens in a mask of zeros: token t is bit t % 64 of word t / 64.
   * Tokens that end a generation are allowed where the output is complete. */
  int32_t (*fill_mask)(void* user, void* state, uint64_t* mask, size_t words);
  /* Moves past a token that the mask allows, which may be one that ends the generation. */
  int32_t (*accept)(void* user, void* state, lockstep_token token);

  /* The rest may be null. */

  /* One bit of the mask, if you can tell it faster than the whole. */
  int32_t (*allows)(void* user, void* state, lockstep_token token);
  /* Writes up to `capacity` bytes that every continuation starts with, as a draft, and returns
   * their number. */
  int32_t (*forced_bytes)(void* user, void* state, char* buffer, size_t capacity);
  /* The last call that gets `user`. */
  void (*release)(void* user);
} lockstep_constraint_callbacks;

/* Hands every `grammar` that starts with `%name` to these callbacks, which are copied. If it fails,
 * `release` is not called. */
LOCKSTEP_API lockstep_status
lockstep_engine_add_constraint(lockstep_engine* engine, const char* name,
                               const lockstep_constraint_callbacks* callbacks, void* user);

/* ---- Samplers, for logits that you get yourself ---- */

/* The sampler that lockstep_generation_start() would use for this request. */
LOCKSTEP_API lockstep_sampler* lockstep_engine_sampler(lockstep_engine* engine,
                                                       const char* request);
/* One that needs no weights. `params` is an object of request parameters, or null. */
LOCKSTEP_API lockstep_sampler* lockstep_sampler_create(lockstep_tokenizer* tokenizer,
                                                       const char* params,
                                                       const lockstep_token* prompt, size_t count);
/* Likewise, but the grammar in `params` applies only from the first of these words or tokens.
 * The words are literal text; null and empty ones are skipped. */
LOCKSTEP_API lockstep_sampler* lockstep_sampler_create_lazy(
    lockstep_tokenizer* tokenizer, const char* params, const lockstep_token* prompt, size_t count,
    const char* const* trigger_words, size_t word_count, const lockstep_token* trigger_tokens,
    size_t token_count);
LOCKSTEP_API lockstep_sampler* lockstep_sampler_clone(lockstep_sampler* sampler);
LOCKSTEP_API void lockstep_sampler_free(lockstep_sampler* sampler);

/* Picks a token without moving on. `negative_logits` is null, or for a `cfg_scale` above 1 the
 * `count` logits after the negative prompt. */
LOCKSTEP_API lockstep_status lockstep_sampler_sample(lockstep_sampler* sampler, const float* logits,
                                                     const float* negative_logits, size_t count,
                                                     lockstep_token* token);
/* Moves past a token. One that the grammar rejects is LOCKSTEP_EXCEPTION, and changes nothing. */
LOCKSTEP_API lockstep_status lockstep_sampler_accept(lockstep_sampler* sampler,
                                                     lockstep_token token);

typedef struct lockstep_candidate {
  lockstep_token token;
  float logit;
  float probability;
} lockstep_candidate;

/* Writes the `capacity` most likely of the tokens that the last pick drew from, or all of them. */
LOCKSTEP_API lockstep_status lockstep_sampler_candidates(lockstep_sampler* sampler,
                                                         lockstep_candidate* candidates,
                                                         size_t capacity, size_t* count);
/* Likewise for those that the stages would start from, given these logits: after guidance, the
 * grammar and the biases. */
LOCKSTEP_API lockstep_status lockstep_sampler_candidates_before_stages(
    lockstep_sampler* sampler, const float* logits, const float* negative_logits, size_t row_size,
    lockstep_candidate* candidates, size_t capacity, size_t* count);
/* Samples and accepts from one row after another, until a pick differs from the draft or ends the
 * generation. `logits` is [draft_size + 1][row_size], and `picks` has room for a token from each
 * row. A failure accepts nothing. */
LOCKSTEP_API lockstep_status lockstep_sampler_check_draft(
    lockstep_sampler* sampler, const lockstep_token* draft, size_t draft_size, const float* logits,
    const float* negative_logits, size_t row_size, lockstep_token* picks, size_t* count);
/* Takes back the last `count` tokens, or all of them. */
LOCKSTEP_API lockstep_status lockstep_sampler_rewind(lockstep_sampler* sampler, size_t count);
LOCKSTEP_API lockstep_status lockstep_sampler_reset(lockstep_sampler* sampler);
/* -1 picks a seed. */
LOCKSTEP_API lockstep_status lockstep_sampler_reseed(lockstep_sampler* sampler, int64_t seed);
/* {"seed", "tokens": those accepted, "reasoning": whether a block is open, "params"} */
LOCKSTEP_API lockstep_status lockstep_sampler_info(lockstep_sampler* sampler, char** json);

/* ---- Low-level decoding: a tree of sequences that share their prefixes ---- */

/* Names a branch of one set. 0 is none. */
typedef uint64_t lockstep_branch;

LOCKSTEP_API lockstep_branches* lockstep_branches_create(lockstep_engine* engine);
LOCKSTEP_API void lockstep_branches_free(lockstep_branches* set);

/* An empty root. */
LOCKSTEP_API lockstep_status lockstep_branch_create(lockstep_branches* set,
                                                    lockstep_branch* branch);
/* The same, for a root whose adapters are not the default ones. `lora` is as in a request: a JSON
 * list of {"id", "scale"}. Its forks have them too. */
LOCKSTEP_API lockstep_status lockstep_branch_create_with_lora(lockstep_branches* set,
                                                              const char* lora,
                                                              lockstep_branch* branch);
/* The child's sampler has the noise of `choice`, or with -1 repeats its parent's tokens. */
LOCKSTEP_API lockstep_status lockstep_branch_fork(lockstep_branches* set, lockstep_branch parent,
                                                  int32_t choice, lockstep_branch* child);
/* A branch with children is an error. */
LOCKSTEP_API lockstep_status lockstep_branch_prune(lockstep_branches* set, lockstep_branch branch);
LOCKSTEP_API lockstep_status lockstep_branch_prune_subtree(lockstep_branches* set,
                                                           lockstep_branch branch);
/* Prunes every other branch. */
LOCKSTEP_API lockstep_status lockstep_branch_retain(lockstep_branches* set, lockstep_branch branch);

/* Appends tokens, and leaves the logits after the last. */
LOCKSTEP_API lockstep_status lockstep_branch_decode(lockstep_branches* set, lockstep_branch branch,
                                                    const lockstep_token* tokens, size_t count);
/* The same for `count` branches, in as few passes as they fit in. Branch i takes the next
 * `lengths[i]` of `tokens`, or one if `lengths` is null. */
LOCKSTEP_API lockstep_status lockstep_branches_decode(lockstep_branches* set,
                                                      const lockstep_branch* branches,
                                                      const size_t* lengths, size_t count,
                                                      const lockstep_token* tokens);
/* Appends tokens, and gives their hidden states as [count, layer_count, width], for
 * lockstep_free(). Layer i means what that layer reads, and the model's number of layers means the
 * state after the final norm. It leaves the branch without logits. `size` counts the values, and
 * is optional. */
LOCKSTEP_API lockstep_status lockstep_branch_decode_states(
    lockstep_branches* set, lockstep_branch branch, const lockstep_token* tokens, size_t count,
    const int32_t* layers, size_t layer_count, float** states, size_t* size);
/* Goes back to the first `length` tokens, with their logits and sampler state. */
LOCKSTEP_API lockstep_status lockstep_branch_rewind(lockstep_branches* set, lockstep_branch branch,
                                                    size_t length);

/* Makes the tokens so far a prompt for a sampler with these request parameters, which from now on
 * accepts each token decoded. `seed` is optional. */
LOCKSTEP_API lockstep_status lockstep_branch_start_sampling(lockstep_branches* set,
                                                            lockstep_branch branch,
                                                            const char* params, int64_t* seed);
/* The token that a request would generate next. Decode it to go on. */
LOCKSTEP_API lockstep_status lockstep_branch_sample(lockstep_branches* set, lockstep_branch branch,
                                                    lockstep_token* token);

/* Appends as much of the draft as the sampler would have picked token by token. */
LOCKSTEP_API lockstep_status lockstep_branch_check_draft(lockstep_branches* set,
                                                         lockstep_branch branch,
                                                         const lockstep_token* draft, size_t count,
                                                         size_t* accepted);

/* The distributions of the next token. The last two need a sampler. */
enum { LOCKSTEP_MODEL = 0, LOCKSTEP_BEFORE_STAGES = 1, LOCKSTEP_AFTER_STAGES = 2 };

/* Writes the `capacity` most likely tokens of a distribution, or all of them. */
LOCKSTEP_API lockstep_status lockstep_branch_candidates(lockstep_branches* set,
                                                        lockstep_branch branch,
                                                        int32_t distribution,
                                                        lockstep_candidate* candidates,
                                                        size_t capacity, size_t* count);
/* In nats. */
LOCKSTEP_API lockstep_status lockstep_branch_entropy(lockstep_branches* set, lockstep_branch branch,
                                                     int32_t distribution, double* entropy);
/* The model's perplexity on the tokens from index `start` on. With -1, those are the tokens after
 * the sampler's prompt, or else all but the first. */
LOCKSTEP_API lockstep_status lockstep_branch_perplexity(lockstep_branches* set,
                                                        lockstep_branch branch, int64_t start,
                                                        double* perplexity);

/* These three views last until the branch next changes or is freed. The hidden state is the last
 * token's, after the final norm. */
LOCKSTEP_API lockstep_status lockstep_branch_hidden_state(lockstep_branches* set,
                                                          lockstep_branch branch,
                                                          const float** values, size_t* count);
LOCKSTEP_API lockstep_status lockstep_branch_logits(lockstep_branches* set, lockstep_branch branch,
                                                    const float** logits, size_t* count);
LOCKSTEP_API lockstep_status lockstep_branch_tokens(lockstep_branches* set, lockstep_branch branch,
                                                    const lockstep_token** tokens, size_t* count);
LOCKSTEP_API lockstep_status lockstep_branch_logprob(lockstep_branches* set, lockstep_branch branch,
                                                     lockstep_token token, float* logprob);
/* {"parent": a branch or null, "children", "fork_position"} */
LOCKSTEP_API lockstep_status lockstep_branch_info(lockstep_branches* set, lockstep_branch branch,
                                                  char** json);

/* ---- A model's multi-token prediction head, for your own speculation ---- */

/* Requests use the head by themselves. Options: `n_max`, `n_min`, `p_min`. */
LOCKSTEP_API lockstep_mtp* lockstep_mtp_create(lockstep_engine* engine, const char* options);
LOCKSTEP_API void lockstep_mtp_free(lockstep_mtp* session);

/* Starts again with this prompt, and leaves one row of logits. */
LOCKSTEP_API lockstep_status lockstep_mtp_begin(lockstep_mtp* session, const lockstep_token* prompt,
                                                size_t count);
/* Guesses what follows `last`, a token that has not been processed. A `capacity` below `n_max` is
 * LOCKSTEP_ALLOCATION_FAILED, which makes no draft and sets `count` to `n_max`. */
LOCKSTEP_API lockstep_status lockstep_mtp_draft(lockstep_mtp* session, lockstep_token last,
                                                lockstep_token* draft, size_t capacity,
                                                size_t* count);
/* Leaves a row of logits for each token. After a draft, they must be its `last` and the draft. */
LOCKSTEP_API lockstep_status lockstep_mtp_process(lockstep_mtp* session,
                                                  const lockstep_token* tokens, size_t count);
/* Keeps `last` and the first `count` tokens of a processed draft that was not empty. */
LOCKSTEP_API lockstep_status lockstep_mtp_accept(lockstep_mtp* session, size_t count);
/* The view lasts until the next begin, process or free. */
LOCKSTEP_API lockstep_status lockstep_mtp_logits(lockstep_mtp* session, size_t row,
                                                 const float** logits, size_t* count);
/* The view lasts until the session next changes or is freed. */
LOCKSTEP_API lockstep_status lockstep_mtp_tokens(lockstep_mtp* session,
                                                 const lockstep_token** tokens, size_t* count);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* LOCKSTEP_LOCKSTEP_C_H */
