// Executes a model::DeltaNet.

#include <cmath>

#include "kernels/elementary.h"
#include "runners/cpu/blocks/block.h"
#include "runners/cpu/blocks/recurrence.h"

namespace lockstep::cpu {
namespace {

float sigmoid(double x) { return static_cast<float>(1 / (1 + exact::exp(-x))); }

double softplus(double x) { return x > 30 ? x : exact::log(1 + exact::exp(x)); }

// A unit of the recurrence is a key head and the value heads that read it. Its state is their
// matrices, and then the convolution's history for its query, its key and each of its values.
// A record is the outputs of `input`, `strength` and `decay`, each padded to whole panels.
class DeltaNetBody final : public Body {
 public:
  DeltaNetBody(Plan& plan, const model::DeltaNet& net)
      : threads_(plan.threads),
        key_heads_(net.key_heads),
        sharing_(net.value_heads / net.key_heads),
        key_size_(net.key_size),
        value_size_(net.value_size),
        padded_value_size_(kernels::round_up(value_size_, kernels::kPanelRows)),
        input_(plan.weights.add(net.input)),
        gate_(plan.weights.add(net.gate)),
        strength_(plan.weights.add(net.strength)),
        decay_(plan.weights.add(net.decay)),
        output_(plan.weights.add(net.output)),
        decay_rates_(plan.weights.add(net.decay_rate)),
        norm_(plan.weights.add(net.norm)),
        strengths_at_(input_.panels() * kernels::kPanelRows),
        decays_at_(strengths_at_ + strength_.panels() * kernels::kPanelRows),
        record_floats_(decays_at_ + decay_.panels() * kernels::kPanelRows),
        // The RMS norm gives length sqrt(key_size), which these bring to 1, or for q below that.
        query_scales_(key_size_, 1 / static_cast<float>(key_size_)),
        key_scales_(key_size_, 1 / std::sqrt(static_cast<float>(key_size_))),
        convolution_(plan, net.kernel),
        recurrence_(
            plan, StateOwner::layers,
            {.units = key_heads_,
             .unit_floats = sharing_ * matrix_floats() +
                            convolution_.history_floats(2 * key_size_ + sharing_ * value_size_),
             .record_floats = record_floats_}) {}

  std::size_t scratch_bytes(std::size_t rows) const override {
    return Rows::bytes(rows, record_floats_) + Rows::bytes(rows, gate_.rows) +
           Rows::bytes(threads_ * Recurrence::kMaxTokens, head_floats()) +
           Input::bytes(rows, gate_.rows) + recurrence_.scratch_bytes();
  }

  void run(const Pass& pass, const Input& input, Target target) const override {
    const Rows records = pass.scratch.take_rows(input.rows().count, record_floats_);
    const Rows gates = pass.scratch.take_rows(records.count, gate_.rows);
    const Rows heads = pass.scratch.take_rows(threads_ * Recurrence::kMaxTokens, head_floats());
    project(pass, input,
            {{input_, {records}},
             {gate_, {gates}},
             {strength_, {records.columns(strengths_at_, strength_.rows)}},
             {decay_, {records.columns(decays_at_, decay_.rows)}}});
    recurrence_.run(pass, records, [&](const Recurrence::Task& task) {
      advance(pass, task, heads.rows(task.thread * Recurrence::kMaxTokens, task.records.size()),
              gates);
    });
    project(pass, Input(pass, gates), {{output_, target}});
  }

 private:
  std::size_t matrix_floats() const { return key_size_ * padded_value_size_; }
  std::size_t head_floats() const { return padded_value_size_ + 2 * key_size_; }

  // Each row of `heads` is room for a token's value, query and key. The results replace the gates.
  void advance(const Pass& pass, const Recurrence::Task& task, Rows heads, Rows gates) const {
    const Rows values = heads.columns(0, value_size_);
    const Rows queries = heads.columns(padded_value_size_, key_size_);
    const Rows keys = heads.columns(padded_value_size_ + key_size_, key_size_);
    float* history = task.state + sharing_ * matrix_floats();
    history = convolve(pass, task, task.unit * key_size_, history, queries);
    history = convolve(pass, task, (key_heads_ + task.unit) * key_size_, history, keys);
    rescale(pass, query_scales_, queries);
    rescale(pass, key_scales_, keys);

    for (std::size_t shared = 0; shared < sharing_; ++shared) {
      const std::size_t head = shared * key_heads_ + task.unit;
      history =
          convolve(pass, task, 2 * key_heads_ * key_size_ + head * value_size_, history, values);
      kernels::DeltaToken tokens[Recurrence::kMaxTokens];
      for (std::size_t i = 0; i < heads.count; ++i) {
        std::fill(values[i] + value_size_, values[i] + padded_value_size_, 0.0F);
        const double exponent =
            decay_rates_.values[head] * softplus(task.records[i][decays_at_ + head]);
        tokens[i] = {.query = queries[i],
                     .key = keys[i],
                     .value = values[i],
                     .decay = static_cast<float>(exact::exp(exponent)),
                     .strength = sigmoid(task.records[i][strengths_at_ + head])};
      }
      pass.kernels.apply_delta_rule(tokens, heads.count, key_size_, value_size_,
                                    task.state + shared * matrix_floats());
      for (std::size_t i = 0; task.first_row && i < heads.count; ++i) {
        float* gate = gates[*task.first_row + i] + head * value_size_;
        norm_.apply(pass.kernels, values[i], values[i]);
        pass.kernels.activate(kernels::Function::silu, gate, values[i], value_size_, gate);
      }
    }
  }

  // Fills `out` from the channels that begin at `first`, and returns the end of their history.
  float* convolve(const Pass& pass, const Recurrence::Task& task, std::size_t first, float* history,
                  Rows out) const {
    return convolution_.apply_with_silu(pass, task.records, first, first, history, out);
  }

  void rescale(const Pass& pass, const std::vector<float>& scales, Rows heads) const {
    const float epsilon = 1e-6F / static_cast<float>(key_size_);
    for (std::size_t i = 0; i < heads.count; ++i) {
      pass.kernels.normalise(heads[i], key_size_, false, epsilon, scales.data(), nullptr, heads[i]);
    }
  }

  std::size_t threads_;
  std::size_t key_heads_;
  std::size_t sharing_;  // value heads to a key head
  std::size_t key_size_;
  std::size_t value_size_;
  std::size_t padded_value_size_;
  const Matrix& input_;
  const Matrix& gate_;
  const Matrix& strength_;
  const Matrix& decay_;
  const Matrix& output_;
  const Vector& decay_rates_;
  const Normaliser& norm_;
  std::size_t strengths_at_;  // in a record
  std::size_t decays_at_;
  std::size_t record_floats_;
  std::vector<float> query_scales_;
  std::vector<float> key_scales_;
  Convolution convolution_;
  Recurrence recurrence_;
};

}  // namespace

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint&, const model::DeltaNet& net) {
  return std::make_unique<DeltaNetBody>(plan, net);
}

}  // namespace lockstep::cpu
