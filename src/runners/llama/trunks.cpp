#include "runners/llama/trunks.h"

#include <algorithm>

#include "base/error.h"
#include "os/machine.h"

namespace lockstep::llama {
namespace {

constexpr llama_state_seq_flags kWhole = 0;
constexpr llama_state_seq_flags kWindowOrRecurrent = LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY;
constexpr llama_pos kOpenEnd = -1;

// Attention passes over the cells of every sequence, so idle ones slow the others down.
constexpr std::uint64_t kIdlePasses = 32;
constexpr int kHarmlessIdleTokens = 1024;

bool memory_allows(std::size_t bytes) {
  constexpr std::size_t reserve = 64 * kMiB;
  return bytes < reserve || bytes + reserve < available_memory();
}

[[noreturn]] void fail_for_room(int tokens) {
  fail(ErrorKind::limit_exceeded, "libllama's cache has no room for a sequence of {} tokens",
       tokens);
}

}  // namespace

Trunk::~Trunk() {
  owner_.free_slot(*this);
  owner_.set_length(*this, 0);
}

Trunks::Trunks(std::shared_ptr<llama_model> model, const Settings& settings)
    : model_(std::move(model)),
      shared_cores_(settings.shared_cores),
      context_(make_context(*model_, context_params(*model_, settings))),
      memory_(LLAMA_CALL(llama_get_memory)(context_.get())),
      kind_(state_kind(*model_)),
      window_(LLAMA_CALL(llama_model_n_swa)(model_.get())),
      batch_size_(LLAMA_CALL(llama_n_ubatch)(context_.get())),
      hidden_states_(settings.hidden_states),
      row_width_(hidden_states_ ? LLAMA_CALL(llama_model_n_embd_out)(model_.get())
                                : LLAMA_CALL(llama_vocab_n_tokens)(
                                      LLAMA_CALL(llama_model_get_vocab)(model_.get()))),
      residents_(LLAMA_CALL(llama_n_seq_max)(context_.get())) {
  measure_state();
  LLAMA_CALL(llama_perf_context_reset)(context_.get());
}

// To the debug log, where bench/libllama_overhead.py finds libllama's own time.
Trunks::~Trunks() { LLAMA_CALL(llama_perf_context_print)(context_.get()); }

/// From the sizes of a state of one token and of two.
void Trunks::measure_state() {
  std::size_t whole[2] = {};
  std::size_t part[2] = {};
  {
    Trunk trunk(*this);
    bring_in(trunk);
    for (int i = 0; i < 2; ++i) {
      batch_.clear();
      batch_.add(/*token=*/0, i, trunk.slot_, /*output=*/true);
      if (!decode(*context_, batch_.view(), shared_cores_.get())) fail_for_room(i + 1);
      const auto size = LLAMA_CALL(llama_state_seq_get_size_ext);
      whole[i] = size(context_.get(), trunk.slot_, kWhole);
      part[i] = size(context_.get(), trunk.slot_, kWindowOrRecurrent);
    }
  }
  if (has_overflowed(output_row(0))) wipe_cache(*context_);
  if (kind_ != StateKind::attention) window_token_bytes_ = part[1] - part[0];
  token_bytes_ = whole[1] - whole[0] - window_token_bytes_;
  fixed_bytes_ = 2 * whole[0] - whole[1];
}

std::size_t Trunks::bytes_for(int length) const {
  return snapshot_bytes_for(length) + length * token_bytes_;
}

std::size_t Trunks::snapshot_bytes_for(int length) const {
  if (length == 0) return 0;
  // A sequence keeps cells that have left its window until the cache needs them again.
  constexpr std::size_t padding = 256;
  const std::size_t window_cells = residents_.size() * window_ + batch_size_ + padding;
  return fixed_bytes_ + std::min<std::size_t>(length, window_cells) * window_token_bytes_;
}

void Trunks::set_length(Trunk& trunk, int length) {
  total_bytes_ += bytes_for(length) - bytes_for(trunk.length_);
  trunk.length_ = length;
}

/// `kept` must leave a slot.
void Trunks::take_slot(Trunk& trunk, Group kept) {
  if (std::ranges::count(residents_, nullptr) == 0) park_one(kept);
  const auto slot = std::ranges::find(residents_, nullptr);
  *slot = &trunk;
  trunk.slot_ = slot - residents_.begin();
  trunk.last_pass_ = passes_;
}

void Trunks::free_slot(Trunk& trunk) {
  if (trunk.slot_ == Trunk::kParked) return;
  LLAMA_CALL(llama_memory_seq_rm)(memory_, trunk.slot_, 0, kOpenEnd);
  residents_[trunk.slot_] = nullptr;
  trunk.slot_ = Trunk::kParked;
}

Bytes Trunks::read_state(const Trunk& trunk, llama_state_seq_flags part) const {
  const Watch watch;
  const std::size_t size =
      LLAMA_CALL(llama_state_seq_get_size_ext)(context_.get(), trunk.slot_, part);
  if (!memory_allows(size)) {
    fail(ErrorKind::out_of_memory, "there is no room to copy the {} MiB of a sequence's state",
         size / kMiB);
  }
  Bytes state(size);
  if (size == 0 || LLAMA_CALL(llama_state_seq_get_data_ext)(context_.get(), state.data(), size,
                                                            trunk.slot_, part) != size) {
    fail(ErrorKind::io, "libllama cannot copy a sequence's state: {}", watch.errors());
  }
  return state;
}

void Trunks::park(Trunk& trunk) {
  if (trunk.length_ > 0 && !trunk.lost) trunk.parked_ = read_state(trunk, kWhole);
  free_slot(trunk);
}

bool Trunks::park_one(Group kept) {
  Trunk* oldest = nullptr;
  for (Trunk* trunk : residents_) {
    if (trunk == nullptr || std::ranges::count(kept, trunk) > 0) continue;
    if (oldest == nullptr || trunk->last_pass_ < oldest->last_pass_) oldest = trunk;
  }
  if (oldest != nullptr) park(*oldest);
  return oldest != nullptr;
}

void Trunks::park_idle() {
  if (passes_ % kIdlePasses != 0 || token_bytes_ + window_token_bytes_ == 0) return;
  const auto is_idle = [&](const Trunk* trunk) {
    return trunk != nullptr && trunk->last_pass_ + kIdlePasses < passes_;
  };
  std::int64_t idle_tokens = 0;
  std::int64_t busy_tokens = 0;
  for (const Trunk* trunk : residents_) {
    if (trunk != nullptr) (is_idle(trunk) ? idle_tokens : busy_tokens) += trunk->length_;
  }
  if (idle_tokens <= std::max<std::int64_t>(kHarmlessIdleTokens, busy_tokens)) return;
  for (Trunk* trunk : residents_) {
    if (is_idle(trunk) && memory_allows(bytes_for(trunk->length_))) park(*trunk);
  }
}

/// libllama does not tell a lack of room from a faulty state, so this fails only when it has no
/// more to park.
bool Trunks::restore(Trunk& trunk, const Bytes& state, llama_state_seq_flags part, Group kept) {
  const Watch watch;
  while (LLAMA_CALL(llama_state_seq_set_data_ext)(context_.get(), state.data(), state.size(),
                                                  trunk.slot_, part) != state.size()) {
    if (!park_one(kept)) return false;
  }
  return true;
}

/// `kept` includes the trunk. False if it does not fit beside the rest of them.
bool Trunks::bring_in(Trunk& trunk, Group kept) {
  trunk.last_pass_ = passes_;
  if (trunk.slot_ != Trunk::kParked) return true;
  take_slot(trunk, kept);
  try {
    if (trunk.length_ == 0 || restore(trunk, trunk.parked_, kWhole, kept)) {
      trunk.parked_ = Bytes();
      return true;
    }
  } catch (...) {
    free_slot(trunk);
    throw;
  }
  free_slot(trunk);
  return false;
}

void Trunks::bring_in(Trunk& trunk) {
  Trunk* const alone = &trunk;
  if (!bring_in(trunk, {&alone, 1})) fail_for_room(trunk.length_);
}

std::shared_ptr<Trunk> Trunks::copy(Trunk& source) {
  bring_in(source);
  auto trunk = std::make_shared<Trunk>(*this);
  Trunk* const kept = &source;
  take_slot(*trunk, {&kept, 1});
  LLAMA_CALL(llama_memory_seq_cp)(memory_, source.slot_, trunk->slot_, 0, kOpenEnd);
  set_length(*trunk, source.length_);
  return trunk;
}

bool Trunks::decode_with_room(const llama_batch& batch, Group group) {
  while (!decode(*context_, batch, shared_cores_.get())) {
    if (!park_one(group)) return false;
  }
  ++passes_;
  return true;
}

const float* Trunks::output_row(int index) const {
  const float* values = hidden_states_ ? LLAMA_CALL(llama_get_embeddings_ith)(context_.get(), index)
                                       : LLAMA_CALL(llama_get_logits_ith)(context_.get(), index);
  if (values == nullptr) fail(ErrorKind::unsupported, "libllama gives no output for this model");
  return values;
}

/// `index` is the last row of one of the trunks in the last pass, and `group` is all of them. Every
/// pass is checked, so the trunks outside it hold no NaN. They are parked while the cache is wiped.
void Trunks::check_output(int index, Group group) {
  if (!has_overflowed(output_row(index))) return;
  for (Trunk* trunk : group) trunk->lost = true;
  for (Trunk* trunk : residents_) {
    if (trunk == nullptr) continue;
    try {
      park(*trunk);
    } catch (const std::exception&) {
      trunk->lost = true;  // There is no memory to park it in, and the cache must still be wiped.
      free_slot(*trunk);
    }
  }
  wipe_cache(*context_);
  throw Overflow();
}

bool Trunks::append_at_once(std::span<const TokenRun> runs) {
  std::size_t tokens = 0;
  group_.clear();
  for (const TokenRun& run : runs) {
    tokens += run.tokens.size();
    group_.push_back(run.trunk);
  }
  if (group_.size() > residents_.size() || tokens > static_cast<std::size_t>(batch_size_)) {
    return false;
  }
  for (Trunk* trunk : group_) {
    if (!bring_in(*trunk, group_)) return false;
  }
  // Recurrent layers take sequences together only if their slots follow each other.
  ordered_.assign(runs.begin(), runs.end());
  std::ranges::sort(ordered_, {}, [](const TokenRun& run) { return run.trunk->slot_; });
  batch_.clear();
  for (const TokenRun& run : ordered_) {
    const int count = std::ssize(run.tokens);
    for (int i = 0; i < count; ++i) {
      // With hidden states, libllama insists on computing every output. The last row is always
      // computed, since it shows whether a NaN has entered the cache.
      batch_.add(run.tokens[i], run.position + i, run.trunk->slot_,
                 hidden_states_ || i >= count - std::max(run.outputs, 1));
    }
  }
  if (!decode_with_room(batch_.view(), group_)) return false;
  int end = 0;
  for (const TokenRun& run : ordered_) {
    end += std::ssize(run.tokens);
    check_output(end - 1, group_);
    set_length(*run.trunk, run.trunk->length_ + std::ssize(run.tokens));
    for (int i = 0; i < run.outputs; ++i) {
      std::copy_n(output_row(end - run.outputs + i), row_width_, run.rows + i * row_width_);
    }
  }
  park_idle();
  return true;
}

void Trunks::append(std::span<const TokenRun> runs) {
  if (runs.empty() || append_at_once(runs)) return;
  if (runs.size() > 1) {
    append(runs.first(runs.size() / 2));
    append(runs.subspan(runs.size() / 2));
    return;
  }
  const TokenRun& run = runs.front();
  if (run.tokens.size() == 1) fail_for_room(run.trunk->length_ + 1);
  const int count = std::ssize(run.tokens);
  const auto [first, second] =
      split(run, count > batch_size_ ? batch_size_ : count / 2, row_width_);
  append({&first, 1});
  append({&second, 1});
}

void Trunks::check(const model::InputRows& rows) const {
  if (!rows.causal && rows.count > batch_size_) {
    fail(ErrorKind::limit_exceeded,
         "the model reads the {} positions of an image in one step, and batch_size is {}",
         rows.count, batch_size_);
  }
  const std::size_t width = LLAMA_CALL(llama_model_n_embd_inp)(model_.get());
  if (rows.count < 1 || rows.values.size() != rows.count * width) {
    fail(ErrorKind::invalid_argument, "{} values are not {} rows of the model's width, {}",
         rows.values.size(), rows.count, width);
  }
  const llama_rope_type rope = LLAMA_CALL(llama_model_rope_type)(model_.get());
  const std::size_t axes = rope == LLAMA_ROPE_TYPE_MROPE || rope == LLAMA_ROPE_TYPE_IMROPE ? 4 : 0;
  if (rows.coordinates.size() != axes * rows.count) {
    fail(ErrorKind::invalid_argument, "{} rows have {} coordinates; the model takes {} for each",
         rows.count, rows.coordinates.size(), axes);
  }
}

void Trunks::append(Trunk& trunk, llama_pos position, const model::InputRows& rows, float* row) {
  const std::size_t width = rows.values.size() / rows.count;
  bring_in(trunk);
  const auto set_causal = [](llama_context* context) {
    LLAMA_CALL(llama_set_causal_attn)(context, true);
  };
  const Owned<llama_context> restore_causal(rows.causal ? nullptr : context_.get(), set_causal);
  if (!rows.causal) LLAMA_CALL(llama_set_causal_attn)(context_.get(), false);

  std::vector<llama_pos> coordinates;
  for (int start = 0; start < rows.count; start += batch_size_) {
    const int count = std::min(batch_size_, rows.count - start);
    batch_.clear();
    for (int i = start; i < start + count; ++i) {
      batch_.add(0, position + i, trunk.slot_, i == start + count - 1);
    }
    coordinates.clear();
    for (std::size_t axis = 0; axis < rows.coordinates.size(); axis += rows.count) {
      for (int i = start; i < start + count; ++i) {
        coordinates.push_back(position + rows.coordinates[axis + i]);
      }
    }
    llama_batch batch = batch_.view();
    batch.token = nullptr;
    batch.embd = const_cast<float*>(&rows.values[start * width]);  // it only reads them
    if (!coordinates.empty()) batch.pos = coordinates.data();
    Trunk* const alone = &trunk;
    if (!decode_with_room(batch, {&alone, 1})) fail_for_room(trunk.length_ + count);
    check_output(count - 1, {&alone, 1});
    set_length(trunk, trunk.length_ + count);
  }
  if (row != nullptr) std::copy_n(output_row(batch_.size() - 1), row_width_, row);
}

bool Trunks::cut(Trunk& trunk, Point point) {
  if (point.length == trunk.length_) return true;
  if (kind_ == StateKind::recurrent) return false;
  bring_in(trunk);
  if (kind_ == StateKind::window && LLAMA_CALL(llama_memory_seq_pos_min)(memory_, trunk.slot_) >
                                        std::max(point.position - window_, 0)) {
    return false;
  }
  if (!LLAMA_CALL(llama_memory_seq_rm)(memory_, trunk.slot_, point.position, kOpenEnd))
    return false;
  set_length(trunk, point.length);
  return true;
}

Bytes Trunks::snapshot(Trunk& trunk) {
  if (trunk.length_ == 0) return {};
  bring_in(trunk);
  return read_state(trunk, kWindowOrRecurrent);
}

void Trunks::rewind(Trunk& trunk, Point point, const Bytes& snapshot) {
  bring_in(trunk);
  Trunk* const alone = &trunk;
  if ((point.length > 0 && !restore(trunk, snapshot, kWindowOrRecurrent, {&alone, 1})) ||
      !LLAMA_CALL(llama_memory_seq_rm)(memory_, trunk.slot_, point.position, kOpenEnd)) {
    fail(ErrorKind::invalid_file, "libllama refuses the checkpoint at token {}", point.length);
  }
  set_length(trunk, point.length);
}

Bytes Trunks::save(Trunk& trunk) {
  return trunk.slot_ == Trunk::kParked ? trunk.parked_ : read_state(trunk, kWhole);
}

std::shared_ptr<Trunk> Trunks::load(Bytes state, Point end) {
  auto trunk = std::make_shared<Trunk>(*this);
  if (end.length == 0) return trunk;
  set_length(*trunk, end.length);
  trunk->parked_ = std::move(state);
  const Watch watch;
  Trunk* const alone = trunk.get();
  if (!bring_in(*trunk, {&alone, 1})) {
    fail(ErrorKind::invalid_file, "libllama refuses the saved state: {}", watch.errors());
  }
  // The rows of an image may all share their first position.
  const llama_pos next = LLAMA_CALL(llama_memory_seq_pos_max)(memory_, trunk->slot_) + 1;
  if (next > end.position || (next < end.position && end.position == end.length)) {
    fail(ErrorKind::invalid_file, "the saved state has {} positions; expected {}", next,
         end.position);
  }
  return trunk;
}

std::pair<TokenRun, TokenRun> split(const TokenRun& run, int count, std::size_t row_width) {
  const int later_outputs = std::min<int>(run.outputs, std::ssize(run.tokens) - count);
  const int outputs = run.outputs - later_outputs;
  return {{run.trunk, run.tokens.first(count), run.position, outputs, run.rows},
          {run.trunk, run.tokens.subspan(count), run.position + count, later_outputs,
           run.rows + outputs * row_width}};
}

}  // namespace lockstep::llama
