// The counters and histograms of /metrics, and Prometheus's text format for them.

#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/result.h"

namespace lockstep::server {

/// Builds Prometheus's text format.
class Exposition {
 public:
  /// Starts a metric, whose samples follow.
  void declare(std::string_view name, std::string_view type, std::string_view help);
  /// `suffix` follows the metric's name, as `_sum` or `{label="value"}`.
  void sample(std::string_view suffix, double value);

  /// A metric of one sample. It is a counter if its name ends with "_total", and else a gauge.
  void add(std::string_view name, double value, std::string_view help);

  std::string take() { return std::move(text_); }

 private:
  std::string name_;
  std::string text_;
};

/// What the server has done since it started, for one tenant or for all. Any threads may share one.
class Metrics {
 public:
  /// Whatever is counted here is also counted in `total`.
  explicit Metrics(Metrics* total = nullptr) : total_(total) {}

  /// `route` is a name of the server's own, so that no client can add series. It must outlive this.
  void count_response(std::string_view route, int status);
  void count_choice(const Completion& completion);
  void count_embedded(std::uint64_t tokens);

  void write(Exposition& out) const;

 private:
  class Histogram {
   public:
    void add(double seconds);
    void write(Exposition& out, std::string_view name, std::string_view help) const;

   private:
    static constexpr std::array kBounds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,   0.25, 0.5,
                                        1.0,   2.5,    5.0,   10.0, 30.0,  60.0, 120.0, 300.0};
    std::array<std::uint64_t, kBounds.size()> at_most_{};
    std::uint64_t count_ = 0;
    double sum_ = 0;
  };

  Metrics* total_;
  mutable std::mutex mutex_;
  std::map<std::pair<std::string_view, int>, std::uint64_t> responses_;
  Histogram queue_wait_;
  Histogram first_token_;
  Histogram per_token_;
  Histogram duration_;
  double prompt_seconds_ = 0;
  double predicted_seconds_ = 0;
  std::uint64_t prompt_tokens_ = 0;
  std::uint64_t cached_tokens_ = 0;
  std::uint64_t predicted_tokens_ = 0;
  std::uint64_t embedded_tokens_ = 0;
  std::uint64_t drafted_ = 0;
  std::uint64_t accepted_ = 0;
  std::uint64_t draft_rounds_ = 0;
  int longest_sequence_ = 0;
};

}  // namespace lockstep::server
