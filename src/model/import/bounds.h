#pragma once

/// The largest hyperparameters accepted. They are far above any published model's, and small
/// enough that a count of heads times a head size fits an int with room to spare.
namespace lockstep::model {

constexpr int kMaxLayers = 1024;
constexpr int kMaxWidth = 1 << 16;
constexpr int kMaxHiddenWidth = 1 << 20;
constexpr int kMaxVocabulary = 1 << 22;
constexpr int kMaxContext = 1 << 25;
constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadSize = 1024;
constexpr int kMaxExperts = 4096;
constexpr int kMaxTaps = 16;

}  // namespace lockstep::model
