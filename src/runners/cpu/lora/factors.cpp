#include "runners/cpu/lora/factors.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "formats/half.h"
#include "formats/quant.h"
#include "model/lora/adapter.h"

namespace lockstep::cpu {
namespace {

using formats::TensorType;
using kernels::kPanelRows;

Factors plan_factors(int adapter, const formats::Tensor& weight, std::size_t rank) {
  const TensorType type = formats::is_quantised(weight.type) ? TensorType::q8_0
                          : weight.type == TensorType::f32   ? TensorType::f32
                                                             : TensorType::f16;
  const std::size_t column_bytes =
      type == TensorType::q8_0 ? kPanelRows + sizeof(float) : formats::row_bytes(type, kPanelRows);
  const std::size_t part = kernels::divide_up(weight.columns(), kPanelRows / rank);
  return {.adapter = adapter,
          .type = type,
          .rank = rank,
          .part_columns = kernels::round_up(part, kernels::kBlockColumns),
          .b_panel_bytes = rank * column_bytes};
}

std::size_t a_bytes(const Factors& factors) {
  return kernels::round_up(kernels::panel_bytes(factors.type, factors.part_columns),
                           kernels::kCacheLine);
}

std::size_t b_bytes(const Factors& factors, std::size_t outputs) {
  return kernels::round_up(kernels::divide_up(outputs, kPanelRows) * factors.b_panel_bytes,
                           kernels::kCacheLine);
}

/// Divides the values by the power of two that brings the largest to between 1/2 and 1, and returns
/// that power, or 0 if they are all zeros. A trained `b` can be too small for F16 otherwise.
float normalise_factor(std::vector<float>& values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::fabs(value));
  if (largest == 0) return 0;
  int exponent = 0;
  std::frexp(largest, &exponent);
  const float inverse = std::ldexp(1.0F, -exponent);
  for (float& value : values) value *= inverse;
  return std::ldexp(1.0F, exponent);
}

/// `a` is [factors.rank, columns].
void pack_a(const kernels::Kernels& kernels, const Factors& factors, const float* a,
            std::size_t columns) {
  const std::size_t part = factors.part_columns;
  std::vector<float> folded(kPanelRows * part);
  for (std::size_t first = 0; first < columns; first += part) {
    for (std::size_t i = 0; i < factors.rank; ++i) {
      std::copy_n(a + i * columns + first, std::min(part, columns - first),
                  &folded[(first / part * factors.rank + i) * part]);
    }
  }
  std::vector<std::byte> rows(kPanelRows * formats::row_bytes(factors.type, part));
  formats::quantise(factors.type, folded, rows.data());
  kernels.pack_panel(factors.type, rows.data(), part, const_cast<std::byte*>(factors.a));
}

/// `b` has `outputs` rows that lie `stride` apart. A Q8_0 block is one column of a panel.
void pack_b(const Factors& factors, const float* b, std::size_t outputs, std::size_t stride) {
  auto* panel = const_cast<std::byte*>(factors.b);
  const std::size_t bytes = formats::row_bytes(factors.type, kPanelRows);
  for (std::size_t first = 0; first < outputs; first += kPanelRows) {
    for (std::size_t i = 0; i < factors.rank; ++i) {
      float column[kPanelRows] = {};
      for (std::size_t row = first; row < std::min(first + kPanelRows, outputs); ++row) {
        column[row - first] = b[row * stride + i];
      }
      if (factors.type != TensorType::q8_0) {
        formats::quantise(factors.type, column, panel + i * bytes);
        continue;
      }
      std::uint16_t half = 0;
      std::byte block[sizeof half + kPanelRows];
      formats::quantise(factors.type, column, block);
      std::memcpy(&half, block, sizeof half);
      const float scale = formats::f16_to_float(half);
      std::memcpy(panel + i * kPanelRows, block + sizeof half, kPanelRows);
      std::memcpy(panel + factors.rank * kPanelRows + i * sizeof scale, &scale, sizeof scale);
    }
    panel += factors.b_panel_bytes;
  }
}

}  // namespace

std::span<const Factors> MatrixFactors::of(int adapter) const {
  const auto first = std::ranges::lower_bound(all, adapter, {}, &Factors::adapter);
  return {first, std::ranges::upper_bound(first, all.end(), adapter, {}, &Factors::adapter)};
}

const MatrixFactors* FactorStore::add(const model::Linear& linear) {
  if (linear.deltas.empty()) return nullptr;
  std::vector<model::Delta> deltas = linear.deltas;
  std::ranges::stable_sort(deltas, {}, &model::Delta::adapter);
  MatrixFactors& matrix = matrices_.emplace_back(MatrixFactors{.index = matrices_.size()});
  for (const model::Delta& delta : deltas) {
    for (std::size_t first = 0; first < delta.a.rows(); first += kPanelRows) {
      const Factors& factors = matrix.all.emplace_back(
          plan_factors(delta.adapter, linear.weight, std::min(kPanelRows, delta.a.rows() - first)));
      matrix_bytes_ += a_bytes(factors) + b_bytes(factors, delta.b.rows());
    }
  }
  std::span<Factors> rest = matrix.all;
  for (model::Delta& delta : deltas) {
    const std::size_t count = kernels::divide_up(delta.a.rows(), kPanelRows);
    sources_.push_back(Source{std::move(delta), rest.first(count)});
    rest = rest.subspan(count);
  }
  most_per_matrix_ = std::max(most_per_matrix_, matrix.all.size());
  most_columns_ = std::max(most_columns_, linear.weight.columns());
  return &matrix;
}

const std::vector<EmbeddingFactors>& FactorStore::add_embedding(
    const std::vector<model::Delta>& deltas) {
  std::vector<EmbeddingFactors>& all = embeddings_.emplace_back(deltas.size());
  for (std::size_t i = 0; i < deltas.size(); ++i) {
    const auto& [adapter, a, b, scale] = deltas[i];
    all[i] = {.adapter = adapter, .rank = a.rows(), .scale = scale};
    embedding_sources_.emplace_back(deltas[i], &all[i]);
    embedding_bytes_ += a.rows() * (a.columns() + b.rows()) * sizeof(float);
  }
  return all;
}

void FactorStore::load(const kernels::Kernels& kernels, ThreadPool& pool) {
  for (const auto& [delta, factors] : embedding_sources_) {
    factors->a = model::read_factor(delta.a);
    factors->b = model::read_factor(delta.b);
  }
  embedding_sources_.clear();
  if (sources_.empty()) return;

  // An adapter's first factors lie together in the order of use, so that the kernel which reads
  // one prefetches the next. The second factors follow those of all the adapters.
  std::ranges::stable_sort(sources_, {}, [](const Source& one) { return one.delta.adapter; });
  memory_ = Memory(matrix_bytes_);
  std::byte* next = memory_.data();
  for (const Source& source : sources_) {
    for (Factors& factors : source.factors)
      factors.a = std::exchange(next, next + a_bytes(factors));
  }
  for (const Source& source : sources_) {
    for (Factors& factors : source.factors) {
      factors.b = std::exchange(next, next + b_bytes(factors, source.delta.b.rows()));
    }
  }

  const auto load_source = [&](const Source& source) {
    std::vector<float> a = model::read_factor(source.delta.a);
    std::vector<float> b = model::read_factor(source.delta.b);
    const float scale = source.delta.scale * normalise_factor(a) * normalise_factor(b);
    const std::size_t columns = source.delta.a.columns();
    std::size_t first = 0;
    for (Factors& factors : source.factors) {
      factors.scale = scale;
      pack_a(kernels, factors, &a[first * columns], columns);
      pack_b(factors, &b[first], source.delta.b.rows(), source.delta.b.columns());
      first += factors.rank;
    }
  };
  // The pool is held for a few deltas at a time, so that other models go on meanwhile.
  const std::size_t batch = 8 * static_cast<std::size_t>(pool.size());
  for (std::size_t first = 0; first < sources_.size(); first += batch) {
    const ThreadPool::Lease lease(pool);
    pool.for_each(std::min(batch, sources_.size() - first),
                  [&](std::size_t i, int) { load_source(sources_[first + i]); });
  }
  sources_.clear();
}

}  // namespace lockstep::cpu
