// Holds the native runner to the formulas in model/blueprint.h, written out in plain doubles.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "formats/transform.h"
#include "native/random_model.h"

namespace lockstep::testing {
namespace {

using Row = std::vector<double>;
using RowList = std::vector<Row>;

double plain_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double plain_gelu_tanh(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

/// The indexes of the `count` largest values.
std::vector<int> best_of(const Row& values, int count) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return values[a] > values[b]; });
  order.resize(count);
  return order;
}

class PlainModel {
 public:
  explicit PlainModel(const model::Blueprint& blueprint) : model_(blueprint) {}

  /// The logits of each token, or for an encoder its hidden state.
  RowList run(const model::Passage& text, std::span<const model::PlacedChunk> media = {}) {
    lay_out(text.tokens.size(), media);
    tokens_ = text.tokens;
    RowList x;
    for (std::size_t i = 0; i < text.tokens.size(); ++i) {
      Row row(model_.width);
      if (places_[i].parts.empty()) {
        add(row, row_of(model_.token_embedding, text.tokens[i]), model_.embedding_scale);
        row = normalised(model_.embedding_norm, row);
      } else {
        row = places_[i].parts[0];
        tokens_[i] = 0;
      }
      if (model_.position_embedding) add(row, row_of(model_.position_embedding, i));
      if (model_.type_embedding) add(row, row_of(model_.type_embedding, i >= text.second_text));
      x.push_back(row);
    }
    embeddings_ = x;
    for (const model::Block& block : model_.blocks) {
      run_block(block, x);
      const bool ends_layer = &block == &model_.blocks.back() || (&block)[1].layer != block.layer;
      if (!ends_layer || block.layer >= model_.deepstack_layers) continue;
      for (std::size_t i = 0; i < x.size(); ++i) {
        note(!places_[i].parts.empty(), "deepstack");
        if (!places_[i].parts.empty()) add(x[i], places_[i].parts[1 + block.layer]);
      }
    }
    x = read_streams({.own = model_.final_mix}, {}, x);
    for (Row& row : x) {
      row = normalised(model_.final_norm, row);
      if (!model_.head.weight) continue;
      row = project(model_.head, row);
      const double cap = model_.logit_soft_cap;
      note(cap != 0, "soft cap");
      note(model_.logit_scale != 1, "logit scale");
      for (double& logit : row) {
        logit *= model_.logit_scale;
        if (cap != 0) logit = cap * std::tanh(logit / cap);
      }
    }
    return x;
  }

  std::set<std::string> fields_used;

 private:
  struct Place {
    std::array<int, 3> coordinates{};
    RowList parts;       // of a media row
    int joined_end = 0;  // of the chunk, if its rows see each other
  };

  void lay_out(std::size_t size, std::span<const model::PlacedChunk> media) {
    for (int next = 0; places_.size() < size;) {
      if (media.empty() || media.front().start > std::ssize(places_)) {
        places_.emplace_back().coordinates.fill(next++);
        continue;
      }
      const model::InputRows& rows = *media.front().rows;
      const float* value = rows.values.data();
      for (int i = 0; i < rows.count; ++i) {
        Place& place = places_.emplace_back();
        for (int axis = 0; axis < 3; ++axis) {
          place.coordinates[axis] =
              next + (rows.coordinates.empty() ? i : rows.coordinates[axis * rows.count + i]);
        }
        for (int part = 0; part <= model_.deepstack_layers; ++part, value += model_.width) {
          place.parts.emplace_back(value, value + model_.width);
        }
        if (!rows.causal) place.joined_end = media.front().end();
      }
      next += rows.coordinates.empty() ? rows.count : rows.positions;
      media = media.subspan(1);
    }
  }

  void note(bool is_used, const char* field) {
    if (is_used) fields_used.insert(field);
  }

  const std::vector<float>& values(const formats::Tensor& tensor) {
    std::vector<float>& known = values_[&tensor];
    if (known.empty()) known = formats::to_floats(tensor);
    return known;
  }

  Row row_of(const formats::Tensor& table, std::size_t index) {
    const float* first = &values(table)[index * table.columns()];
    return {first, first + table.columns()};
  }

  static void add(Row& sum, const Row& x, double factor = 1) {
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += factor * x[i];
  }

  Row project(const model::Linear& linear, const Row& x) {
    Row out(linear.weight.rows());
    const float* weight = values(linear.weight).data();
    for (double& sum : out) {
      for (const double *at = x.data(), *end = at + x.size(); at != end;) sum += *weight++ * *at++;
      sum *= linear.scale;
    }
    if (linear.bias) add(out, row_of(linear.bias, 0));
    return out;
  }

  Row normalised(const model::Norm& norm, Row x) {
    if (!norm.weight) return x;
    const bool centred = norm.kind == model::NormKind::layer;
    const double mean = centred ? std::accumulate(x.begin(), x.end(), 0.0) / x.size() : 0;
    double squares = 0;
    for (const double value : x) squares += (value - mean) * (value - mean);
    const Row weight = row_of(norm.weight, 0);
    for (std::size_t i = 0; i < x.size(); ++i) {
      x[i] = (x[i] - mean) / std::sqrt(squares / x.size() + norm.epsilon) * weight[i];
    }
    if (norm.bias) add(x, row_of(norm.bias, 0));
    return x;
  }

  void run_block(const model::Block& block, RowList& x) {
    if (block.saves_stream)
      saved_.push_back(std::exchange(x, RowList(x.size(), Row(model_.width))));
    RowList h = read_streams(block.input, block.input_norm, x);
    if (block.norm_position == model::NormPosition::post) x = h;
    note(block.norm_position == model::NormPosition::post, "post-norm");
    note(!block.input_norm.weight, "no input norm");
    note(block.output_scale != 1, "output scale");
    note(block.sum_scale != 1, "sum scale");
    if (const auto* attention = std::get_if<model::Attention>(&block.body)) {
      h = attend(*attention, &block - model_.blocks.data(), h);
    } else if (const auto* relative = std::get_if<model::RelativeAttention>(&block.body)) {
      h = attend_relatively(*relative, h, x);
    } else if (const auto* mamba = std::get_if<model::Mamba2>(&block.body)) {
      h = scan(*mamba, h);
    } else if (const auto* latent = std::get_if<model::LatentAttention>(&block.body)) {
      h = attend(*latent, h);
    } else if (const auto* experts = std::get_if<model::Experts>(&block.body)) {
      for (Row& row : h) row = mix(*experts, row, row);
    } else if (const auto* narrow = std::get_if<model::LatentExperts>(&block.body)) {
      for (Row& row : h) {
        const Row routed = mix(narrow->experts, project(narrow->narrow, row), row);
        row = feed_forward(narrow->shared, row);
        add(row, project(narrow->widen, routed));
      }
    } else if (const auto* both = std::get_if<model::DenseAndExperts>(&block.body)) {
      for (Row& row : h) row = side_by_side(*both, row);
    } else if (const auto* input = std::get_if<model::PerLayerInput>(&block.body)) {
      for (std::size_t i = 0; i < h.size(); ++i) h[i] = per_layer_input(*input, h[i], i);
    } else {
      for (Row& row : h) row = feed_forward(std::get<model::FeedForward>(block.body), row);
    }
    if (block.output_kernel) h = convolved(block.output_kernel, h);
    for (std::size_t i = 0; i < x.size(); ++i) {
      add(x[i], normalised(block.output_norm, h[i]), block.output_scale);
      for (double& value : x[i]) value *= block.sum_scale;
    }
  }

  Row feed_forward(const model::FeedForward& network, const Row& x) {
    const Row up = project(network.up, x);
    Row hidden = network.gate.weight ? project(network.gate, x) : up;
    for (std::size_t i = 0; i < hidden.size(); ++i) {
      const double v = hidden[i];
      const auto [gate_bound, up_bound, slope] = network.bounds;
      if (network.activation == model::Activation::clamped_swiglu) {
        const double g = std::min<double>(v, gate_bound);
        hidden[i] =
            g * plain_sigmoid(slope * g) * (std::clamp<double>(up[i], -up_bound, up_bound) + 1);
        continue;
      }
      if (network.activation == model::Activation::capped_swiglu) {
        hidden[i] = gate_bound * std::tanh(v / gate_bound) * plain_sigmoid(slope * v) * up_bound *
                    std::tanh(up[i] / up_bound);
        continue;
      }
      hidden[i] =
          network.activation == model::Activation::silu ? v * plain_sigmoid(v) : plain_gelu_tanh(v);
      if (network.activation == model::Activation::relu_squared) hidden[i] = v * std::max(v, 0.0);
      if (network.gate.weight) hidden[i] *= up[i];
    }
    return project(network.down, hidden);
  }

  Row side_by_side(const model::DenseAndExperts& both, const Row& x) {
    const Row dense = feed_forward(both.dense, normalised(both.dense_norm, x));
    const Row routed =
        mix(both.experts, normalised(both.experts_norm, x), normalised(both.router_norm, x));
    Row sum = normalised(both.dense_output_norm, dense);
    add(sum, normalised(both.experts_output_norm, routed));
    return sum;
  }

  Row per_layer_input(const model::PerLayerInput& input, const Row& x, std::size_t position) {
    const Row table = row_of(model_.per_layer_embedding, tokens_[position]);
    const Row projected = normalised(input.norm, project(input.projection, embeddings_[position]));
    Row hidden = project(input.gate, x);
    for (std::size_t i = 0; i < hidden.size(); ++i) {
      hidden[i] = plain_gelu_tanh(hidden[i]) * input.scale *
                  (projected[i] + input.table_scale * table[input.column + i]);
    }
    return project(input.down, hidden);
  }

  Row mix(const model::Experts& experts, const Row& x, const Row& for_router) {
    const model::Routing& routing = experts.routing;
    const bool sigmoid = routing.scores == model::Routing::Scores::sigmoid;
    note(sigmoid, "sigmoid scores");
    note(static_cast<bool>(routing.selection_bias), "selection bias");
    note(routing.groups > 1, routing.group_top == 1 ? "groups by their best" : "groups by two");
    note(routing.scale != 1, "routing scale");
    note(experts.shared && !experts.shared_gate.weight, "ungated shared expert");
    Row scores = project(experts.router, for_router);
    for (double& score : scores) score = sigmoid ? plain_sigmoid(score) : std::exp(score);
    const double all = sigmoid ? 1 : std::accumulate(scores.begin(), scores.end(), 0.0);
    for (double& score : scores) score /= all;

    Row ranks = scores;
    if (routing.selection_bias) add(ranks, row_of(routing.selection_bias, 0));
    const std::size_t size = ranks.size() / routing.groups;
    Row group_ranks(routing.groups);
    for (int group = 0; group < routing.groups; ++group) {
      const Row own(ranks.begin() + group * size, ranks.begin() + (group + 1) * size);
      for (const int i : best_of(own, routing.group_top)) group_ranks[group] += own[i];
    }
    const std::vector<int> groups = best_of(group_ranks, routing.active_groups);
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      if (std::ranges::count(groups, static_cast<int>(i / size)) == 0) ranks[i] = -INFINITY;
    }

    const std::vector<int> chosen = best_of(ranks, routing.active);
    double total = routing.normalise ? 0 : 1;
    for (const int i : chosen) total += routing.normalise ? scores[i] : 0;
    Row sum(x.size());
    for (const int i : chosen)
      add(sum, feed_forward(experts.experts[i], x), scores[i] / total * routing.scale);
    if (!experts.shared) return sum;
    add(sum, feed_forward(*experts.shared, x),
        experts.shared_gate.weight ? plain_sigmoid(project(experts.shared_gate, for_router)[0])
                                   : 1);
    return sum;
  }

  static double dot(const Row& a, const Row& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  }

  static Row scaled(Row x, double factor) {
    for (double& value : x) value *= factor;
    return x;
  }

  static Row with_unit_rms(const Row& x) {
    return scaled(x, 1 / std::sqrt(dot(x, x) / x.size() + model::kStreamEpsilon));
  }

  Row mix_streams(const model::StreamMix& mix, const RowList& x, std::size_t token) {
    const auto stream = [&](int number) { return (number == 0 ? x : saved_[number - 1])[token]; };
    if (!mix.query) return stream(mix.streams.empty() ? 0 : mix.streams[0]);
    Row sum(model_.width);
    double total = 0;
    for (const int number : mix.streams) {
      const Row unit = with_unit_rms(stream(number));
      const double weight = std::exp(dot(unit, row_of(mix.query, 0)) / std::sqrt(model_.width));
      add(sum, unit, weight);
      total += weight;
    }
    return scaled(sum, 1 / total);
  }

  RowList read_streams(const model::StreamInput& input, const model::Norm& norm, const RowList& x) {
    RowList out;
    for (std::size_t token = 0; token < x.size(); ++token) {
      Row own = mix_streams(input.own, x, token);
      if (!input.message.streams.empty()) {
        const Row message = mix_streams(input.message, x, token);
        Row both = with_unit_rms(own);
        for (const double value : with_unit_rms(message)) both.push_back(value);
        const Row narrow = project(input.bottleneck, both);
        const Row gain = project(input.gain, narrow);
        const Row forget = project(input.forget, narrow);
        for (std::size_t i = 0; i < own.size(); ++i) {
          own[i] = own[i] * (1 - std::tanh(forget[i])) + message[i] * std::tanh(gain[i]);
        }
      }
      out.push_back(normalised(norm, own));
    }
    return out;
  }

  RowList convolved(const formats::Tensor& kernel, const RowList& x, const RowList& extra = {}) {
    const std::size_t taps = kernel.columns();
    RowList out(x.size(), Row(kernel.rows()));
    for (std::size_t token = 0; token < x.size(); ++token) {
      for (std::size_t i = 0; i < kernel.rows(); ++i) {
        for (std::size_t age = 0; age < std::min(taps, token + 1); ++age) {
          double tap = values(kernel)[(i + 1) * taps - 1 - age];
          if (!extra.empty()) {
            const std::size_t head = i * (extra[token].size() / taps) / kernel.rows();
            tap += extra[token][head * taps + age];
          }
          out[token][i] += tap * x[token - age][i];
        }
      }
    }
    return out;
  }

  RowList attend_relatively(const model::RelativeAttention& own, const RowList& h,
                            const RowList& x) {
    const model::Attention& plain = own.plain;
    const auto clipped_head = [&](Row all, const formats::Tensor& scales, int heads, int head,
                                  double bound) {
      for (std::size_t i = 0; scales && i < all.size(); ++i) all[i] *= values(scales)[i];
      const Row part = heads_of(all, static_cast<int>(all.size()) / heads, {}, -1, 0)[head];
      return scaled(part,
                    std::min(1.0, bound / (std::sqrt(dot(part, part)) + model::kClipEpsilon)));
    };
    const auto from_source = [&](const model::RelativeAttention::Source& source,
                                 const model::Linear& projection) {
      RowList projected;
      RowList extra;
      const bool reads = !source.input.own.streams.empty();
      for (const Row& row : reads ? read_streams(source.input, source.norm, x) : h) {
        projected.push_back(project(projection, row));
        if (source.taps.weight) extra.push_back(project(source.taps, row));
      }
      return convolved(source.kernel, projected, extra);
    };
    const RowList keys = from_source(own.keys, plain.key);
    const RowList all_values = from_source(own.values, plain.value);
    RowList out;
    for (int i = 0; i < std::ssize(h); ++i) {
      const double sharpness =
          1 + own.growth * std::log(std::max(1.0, (i + 1.0) / own.growth_start));
      Row results;
      for (int head = 0; head < plain.heads; ++head) {
        const int kv_head = head / (plain.heads / plain.kv_heads);
        const Row query = clipped_head(project(plain.query, h[i]), own.query_scales, plain.heads,
                                       head, own.bound);
        const Row weights = clipped_head(project(own.profile_weights, h[i]), own.profile_scales,
                                         plain.heads, head, own.profile_bound);
        const double offset = project(own.offset, h[i])[head];
        Row sum(plain.value_size);
        double total = std::exp(values(plain.sinks)[head]);
        for (int j = plain.window > 0 ? std::max(0, i - plain.window + 1) : 0; j <= i; ++j) {
          const std::size_t distance = i - j;
          double score = plain.scale *
                         dot(query, clipped_head(keys[j], {}, plain.kv_heads, kv_head, own.bound));
          if (distance < own.profiles.rows()) score += dot(weights, row_of(own.profiles, distance));
          const double weight = std::exp(sharpness * score - offset);
          add(sum, heads_of(all_values[j], plain.value_size, plain.value_norm, -1, 0)[kv_head],
              weight);
          total += weight;
        }
        for (const double value : sum) results.push_back(value / total);
      }
      const Row gates = project(plain.gate, h[i]);
      for (std::size_t k = 0; k < gates.size(); ++k) results[k] *= plain_sigmoid(gates[k]);
      out.push_back(project(plain.output, results));
    }
    return out;
  }

  RowList scan(const model::Mamba2& layer, const RowList& x) {
    const auto silu = [](double value) { return value * plain_sigmoid(value); };
    const int inner = layer.heads * layer.head_size;
    const int group_size = inner / layer.groups;
    const std::size_t taps = layer.kernel.columns();
    const std::vector<float>& kernel = values(layer.kernel);
    RowList states(inner, Row(layer.state_size));
    RowList inputs;
    RowList out;
    for (const Row& row : x) {
      inputs.insert(inputs.begin(), project(layer.input, row));
      Row mixed = layer.kernel_bias ? row_of(layer.kernel_bias, 0) : Row(inputs[0].size());
      for (std::size_t i = 0; i < mixed.size(); ++i) {
        for (std::size_t age = 0; age < std::min(taps, inputs.size()); ++age) {
          mixed[i] += inputs[age][i] * kernel[(i + 1) * taps - 1 - age];
        }
        mixed[i] = silu(mixed[i]);
      }
      const Row steps = project(layer.step, row);
      Row results = project(layer.gate, row);
      Row squares(layer.groups);
      for (int i = 0; i < inner; ++i) {
        const int head = i / layer.head_size;
        const double* key = &mixed[inner + i / group_size * layer.state_size];
        const double* query = key + layer.groups * layer.state_size;
        const double step = std::log1p(std::exp(steps[head]));
        const double decay = std::exp(values(layer.decay_rate)[head] * step);
        double sum = values(layer.skip)[head] * mixed[i];
        for (double& entry : states[i]) {
          entry = entry * decay + *key++ * step * mixed[i];
          sum += *query++ * entry;
        }
        results[i] = sum * silu(results[i]);
        squares[i / group_size] += results[i] * results[i];
      }
      for (int i = 0; i < inner; ++i) {
        results[i] *= values(layer.norm.weight)[i] /
                      std::sqrt(squares[i / group_size] / group_size + layer.norm.epsilon);
      }
      out.push_back(project(layer.output, results));
    }
    return out;
  }

  /// Each head of one token's projection, normalised, and rotated if `rope` is one.
  RowList heads_of(const Row& all, int size, const model::Norm& norm, int rope, int position) {
    RowList heads;
    for (auto first = all.begin(); first != all.end(); first += size) {
      Row& head = heads.emplace_back(normalised(norm, {first, first + size}));
      if (rope < 0) continue;
      const std::vector<float>& frequencies = model_.ropes[rope].frequencies;
      const bool adjacent = model_.ropes[rope].pairing == model::RopePairing::adjacent;
      for (std::size_t i = 0; i < frequencies.size(); ++i) {
        double& a = head[adjacent ? 2 * i : i];
        double& b = head[adjacent ? 2 * i + 1 : i + frequencies.size()];
        const std::vector<model::Axis>& axes = model_.ropes[rope].axes;
        const int turns =
            axes.empty() ? position : places_[position].coordinates[static_cast<int>(axes[i])];
        note(turns != position, "M-RoPE");
        const double angle = turns * frequencies[i];
        const double old_a = std::exchange(a, a * std::cos(angle) - b * std::sin(angle));
        b = b * std::cos(angle) + old_a * std::sin(angle);
      }
    }
    return heads;
  }

  RowList attend(const model::Attention& own, int block, const RowList& x) {
    note(static_cast<bool>(own.sinks), "sinks");
    note(static_cast<bool>(own.value_norm.weight), "value norm");
    note(own.value_size != own.head_size, "value size");
    note(own.kv_source >= 0, "shared keys");
    note(static_cast<bool>(own.position_bias), "position bias");
    note(!own.causal, own.window > 0 ? "window in both directions" : "both directions");
    const int count = static_cast<int>(x.size());
    auto& [keys, cached_values] = caches_[own.kv_source >= 0 ? own.kv_source : block];
    for (int i = 0; own.kv_source < 0 && i < count; ++i) {
      keys.push_back(heads_of(project(own.key, x[i]), own.head_size, own.key_norm, own.rope, i));
      cached_values.push_back(
          heads_of(project(own.value, x[i]), own.value_size, own.value_norm, -1, i));
      // The cache holds F16.
      for (RowList* heads : {&keys.back(), &cached_values.back()}) {
        for (Row& head : *heads) {
          for (double& value : head) value = formats::f16_to_float(formats::float_to_f16(value));
        }
      }
    }
    RowList out;
    for (int i = 0; i < count; ++i) {
      const RowList queries =
          heads_of(project(own.query, x[i]), own.head_size, own.query_norm, own.rope, i);
      Row results;
      for (int head = 0; head < own.heads; ++head) {
        const int kv_head = head / (own.heads / own.kv_heads);
        Row sum(own.value_size);
        double total = own.sinks ? std::exp(values(own.sinks)[head]) : 0;
        const int end = std::max(i + 1, own.joins_pictures ? places_[i].joined_end : 0);
        note(end > i + 1, "joined rows");
        note(own.window > 0 && end > i + own.window, "joined rows beyond the window");
        for (int j = 0; j < (own.causal ? end : count); ++j) {
          if (own.window > 0 && (own.causal ? i - j : std::abs(i - j)) >= own.window) continue;
          const Row& query = queries[head];
          double score = own.scale * std::inner_product(query.begin(), query.end(),
                                                        keys[j][kv_head].begin(), 0.0);
          score *= 1 + own.scale_growth * std::log1p(i / own.scale_period);
          if (own.position_bias) {
            const int reach = static_cast<int>(own.position_bias.rows() / 2);
            const int row = reach + std::clamp(j - i, -reach, reach);
            score += values(own.position_bias)[row * own.heads + head];
          }
          const double weight = std::exp(score);
          add(sum, cached_values[j][kv_head], weight);
          total += weight;
        }
        for (const double value : sum) results.push_back(value / total);
      }
      const Row gates = own.gate.weight ? project(own.gate, x[i]) : Row();
      for (std::size_t k = 0; !gates.empty() && k < results.size(); ++k) {
        results[k] *= plain_sigmoid(gates[k * gates.size() / results.size()]);
      }
      out.push_back(project(own.output, results));
    }
    return out;
  }

  // Unlike the runner, this forms each head's values before it weights them.
  RowList attend(const model::LatentAttention& own, const RowList& x) {
    const auto dot = [](const Row& a, const Row& b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    RowList latents;
    RowList rotated_keys;
    std::vector<RowList> head_values(own.heads);
    RowList out;
    for (const Row& row : x) {
      const auto rotated_end = [&](Row::const_iterator end) {
        return heads_of({end - own.rotated_size, end}, own.rotated_size, {}, own.rope,
                        static_cast<int>(out.size()))[0];
      };
      const Row both = project(own.latent, row);
      latents.push_back(normalised(own.latent_norm, {both.begin(), both.end() - own.rotated_size}));
      rotated_keys.push_back(rotated_end(both.end()));
      const Row narrow = own.query_latent.weight ? project(own.query_latent, row) : row;
      const Row queries = project(own.query, normalised(own.query_norm, narrow));
      const std::ptrdiff_t size = std::ssize(queries) / own.heads;
      Row results;
      for (int head = 0; head < own.heads; ++head) {
        const auto end = queries.begin() + (head + 1) * size;
        const Row plain = project(own.keys[head], {end - size, end - own.rotated_size});
        const Row rotated = rotated_end(end);
        Row sum(head_values[head].emplace_back(project(own.values[head], latents.back())).size());
        double total = 0;
        for (std::size_t j = 0; j < latents.size(); ++j) {
          const double weight =
              std::exp(own.scale * (dot(plain, latents[j]) + dot(rotated, rotated_keys[j])));
          add(sum, head_values[head][j], weight);
          total += weight;
        }
        for (const double value : sum) results.push_back(value / total);
      }
      out.push_back(project(own.output, results));
    }
    return out;
  }

  const model::Blueprint& model_;
  std::vector<RowList> saved_;  // the streams
  std::vector<Token> tokens_;
  std::vector<Place> places_;
  RowList embeddings_;
  std::map<const formats::Tensor*, std::vector<float>> values_;
  std::map<int, std::pair<std::vector<RowList>, std::vector<RowList>>> caches_;  // by block
};

TEST(PlainReference, StreamsAndTheRarerActivationsDoWhatTheySay) {
  constexpr std::size_t kTokens = 20;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    RandomModel model(seed, StateKind::attention, WeightTypes::floats);
    model.options.key_type = model.options.value_type = formats::TensorType::f16;
    model.blueprint.blocks.clear();
    seed % 2 == 0 ? model.add_streams() : model.add_rare_activations();
    const model::Passage text{model.draw_tokens(kTokens)};
    const RowList expected = PlainModel(model.blueprint).run(text);
    const auto runner = model.make_runner();
    const model::Feed feed{runner->create(), text.tokens, 0, kTokens};
    const model::StepOutput output = runner->step({&feed, 1});
    // The runner rounds keys and values to F16.
    const double tolerance = seed % 2 == 0 ? 0.01 : 1e-4;
    for (std::size_t row = 0; row < kTokens; ++row) {
      for (std::size_t i = 0; i < expected[row].size(); ++i) {
        ASSERT_NEAR(output.logits(row)[i], expected[row][i], tolerance)
            << seed << ", token " << row;
      }
    }
  }
}

TEST(PlainReference, AFourBitCacheAddsOnlyItsRounding) {
  constexpr std::size_t kTokens = 20;
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    RandomModel model =
        RandomModel::with_four_bit_cache(seed, StateKind::window, WeightTypes::floats);
    model.keep_first_layer();
    const bool is_latent = seed == 1 || seed == 2;
    if (is_latent) model.add_latent_attention();
    // Without the other blocks, a wrong rotation would be an error of about the logits' own size.
    std::erase_if(model.blueprint.blocks, [](const model::Block& block) {
      return !std::holds_alternative<model::Attention>(block.body) &&
             !std::holds_alternative<model::LatentAttention>(block.body);
    });
    const model::Passage text{model.draw_tokens(kTokens)};
    const RowList expected = PlainModel(model.blueprint).run(text);
    const auto runner = model.make_runner();
    const model::Feed feed{runner->create(), text.tokens, 0, kTokens};
    const model::StepOutput output = runner->step({&feed, 1});
    double error = 0;
    double size = 0;
    for (std::size_t row = 0; row < kTokens; ++row) {
      for (std::size_t i = 0; i < expected[row].size(); ++i) {
        error += std::pow(output.logits(row)[i] - expected[row][i], 2);
        size += std::pow(expected[row][i], 2);
      }
    }
    // Four bits keep a vector to about 7%, and latent attention is a second layer with that error.
    EXPECT_LT(std::sqrt(error / size), is_latent ? 0.25 : 0.12) << seed;
  }
}

TEST(PlainReference, Mamba2DoesWhatItSays) {
  constexpr std::size_t kTokens = 37;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    RandomModel model(seed, StateKind::attention, WeightTypes::floats);
    model.add_mamba2();
    model.blueprint.blocks = {model::Block(model.blueprint.blocks[1])};
    const model::Passage text{model.draw_tokens(kTokens)};
    const RowList expected = PlainModel(model.blueprint).run(text);
    const auto runner = model.make_runner();
    const model::Feed feed{runner->create(), text.tokens, 0, kTokens};
    const model::StepOutput output = runner->step({&feed, 1});
    for (std::size_t row = 0; row < kTokens; ++row) {
      for (std::size_t i = 0; i < expected[row].size(); ++i) {
        ASSERT_NEAR(output.logits(row)[i], expected[row][i], 1e-4) << seed << ", token " << row;
      }
    }
  }
}

TEST(PlainReference, PerLayerInputsAndANetworkBesideExpertsDoWhatTheySay) {
  constexpr std::size_t kTokens = 20;
  constexpr std::size_t kOutputs = 7;  // so that the last blocks get only some rows
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    RandomModel model(seed, StateKind::window, WeightTypes::floats);
    model.options.key_type = model.options.value_type = formats::TensorType::f16;
    model.add_per_layer_inputs();
    const model::Passage text{model.draw_tokens(kTokens)};
    const RowList expected = PlainModel(model.blueprint).run(text);
    const auto runner = model.make_runner();
    const model::Feed feed{runner->create(), text.tokens, 0, kOutputs};
    const model::StepOutput output = runner->step({&feed, 1});
    for (std::size_t row = 0; row < kOutputs; ++row) {
      const Row& logits = expected[kTokens - kOutputs + row];
      for (std::size_t i = 0; i < logits.size(); ++i) {
        ASSERT_NEAR(output.logits(row)[i], logits[i], 0.01) << seed << ", output " << row;
      }
    }
  }
}

TEST(PlainReference, MediaRowsDoWhatTheySay) {
  constexpr std::size_t kTokens = 24;
  constexpr std::size_t kOutputs = 15;  // so that the last blocks get only some rows
  std::set<std::string> fields;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    RandomModel model(seed, StateKind::window, WeightTypes::floats);
    model.options.key_type = model.options.value_type = formats::TensorType::f16;
    model.set_windows(3, 0);
    if (seed % 2 == 0) model.add_per_layer_inputs();
    if (seed == 1) model.blueprint.embedding_norm = model.blueprint.final_norm;
    model.add_media();
    model::Passage text{model.draw_tokens(kTokens)};
    const std::vector<model::PlacedChunk> media = model.draw_media(text.tokens);
    PlainModel plain(model.blueprint);
    const RowList expected = plain.run(text, media);
    fields.merge(plain.fields_used);
    const auto runner = model.make_runner();
    const model::Feed feed{runner->create(), text.tokens, 0, kOutputs, &media};
    const model::StepOutput output = runner->step({&feed, 1});
    for (std::size_t row = 0; row < kOutputs; ++row) {
      const Row& logits = expected[kTokens - kOutputs + row];
      for (std::size_t i = 0; i < logits.size(); ++i) {
        ASSERT_NEAR(output.logits(row)[i], logits[i], 0.01) << seed << ", output " << row;
      }
    }
  }
  for (const char* field : {"deepstack", "M-RoPE", "joined rows beyond the window"}) {
    EXPECT_TRUE(fields.contains(field)) << field;
  }
}

TEST(PlainReference, EveryFieldOfTheBlueprintDoesWhatItSays) {
  // Results are about 1 in size. A key that lies between two halves may round the other way.
  constexpr double kTolerance = 0.01;
  constexpr std::size_t kTokens = 20;
  std::set<std::string> fields;
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    RandomModel model(seed, StateKind::window, WeightTypes::floats);
    model.options.key_type = model.options.value_type = formats::TensorType::f16;
    const bool encodes = seed % 3 == 0;
    encodes ? model.make_encoder() : model.add_rare_fields();
    if (seed % 3 == 1) model.add_latent_attention();
    if (seed % 6 == 2) model.add_latent_experts();
    const model::Passage text{model.draw_tokens(kTokens), /*second_text=*/7};
    if (seed % 6 == 0) model.add_position_biases();
    PlainModel plain(model.blueprint);
    const RowList expected = plain.run(text);
    fields.merge(plain.fields_used);

    std::unique_ptr<model::PassageReader> reader;
    std::unique_ptr<model::Runner> runner;
    model::HiddenStates got;
    if (encodes) {
      reader = cpu::make_native_reader(model.blueprint, {}, std::make_shared<ThreadPool>(1));
      model::Piece piece{&text, {0, kTokens}, {0, kTokens}};
      got = reader->read({&piece, 1});
    } else {
      runner = model.make_runner();
      const model::Feed feed{runner->create(), text.tokens, 0, kTokens};
      const model::StepOutput output = runner->step({&feed, 1});
      got = {output.all_logits.data(), output.stride};
    }
    for (std::size_t row = 0; row < kTokens; ++row) {
      for (std::size_t i = 0; i < expected[row].size(); ++i) {
        ASSERT_NEAR(got[row][i], expected[row][i], kTolerance) << "token " << row;
      }
    }
  }
  EXPECT_EQ(fields.size(), 19U) << ::testing::PrintToString(fields);
}

}  // namespace
}  // namespace lockstep::testing
