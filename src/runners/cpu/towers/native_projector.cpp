#include "runners/cpu/towers/native_projector.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/hash.h"
#include "base/lru_cache.h"
#include "media/decode.h"
#include "media/digest.h"
#include "runners/cpu/towers/tower_network.h"

namespace lockstep::cpu {
namespace {

using EncodedRows = std::shared_ptr<const model::InputRows>;

/// The multiply-adds of one thread in one piece. A core with AVX2 does about 40 billion a second.
constexpr std::size_t kPieceWork = 1'500'000'000;

/// A sense without its tensors, so that it keeps no file open.
struct NativeSense {
  NativeSense(const model::Sense& sense, const model::Blueprint& model, Weights& weights,
              int threads)
      : network(sense.tower, weights, threads),
        wording(sense.wording),
        cut_picture(sense.cut_picture),
        cut_sound(sense.cut_sound) {
    const TowerNetwork::Measures largest = network.measure({.grid = sense.largest});
    const std::size_t wanted = std::size_t{1} * model.width * (1 + model.deepstack_layers);
    if (largest.width != wanted) {
      fail(ErrorKind::invalid_file,
           "the projector is for another model: its rows have {} values, and this one reads {}",
           largest.width, wanted);
    }
    work_bytes = largest.bytes;
  }

  TowerNetwork network;
  model::Wording wording;
  decltype(model::Sense::cut_picture) cut_picture;
  decltype(model::Sense::cut_sound) cut_sound;
  std::size_t work_bytes = 0;
};

struct NativeSenses {
  NativeSenses(const model::ProjectorBlueprint& projector, const model::Blueprint& model,
               int threads) {
    if (projector.sight) sight.emplace(*projector.sight, model, weights, threads);
    if (projector.hearing) hearing.emplace(*projector.hearing, model, weights, threads);
  }

  const std::optional<NativeSense>& of(media::Kind kind) const {
    return kind == media::Kind::picture ? sight : hearing;
  }

  Weights weights;
  std::optional<NativeSense> sight;
  std::optional<NativeSense> hearing;
};

bool joins_pictures(const model::Blueprint& model) {
  return std::ranges::any_of(model.blocks, [](const model::Block& block) {
    const auto* attention = std::get_if<model::Attention>(&block.body);
    return attention != nullptr && attention->joins_pictures;
  });
}

/// Of the model's settings that only media rows feel. A runner's identity leaves them out, so the
/// media tokens must tell apart the states that they lead to.
std::uint64_t hash_media_settings(const model::Blueprint& model) {
  std::vector<std::int32_t> settings = {model.deepstack_layers, joins_pictures(model) ? 1 : 0};
  for (const model::Rope& rope : model.ropes) {
    for (const model::Axis axis : rope.axes) settings.push_back(static_cast<std::int32_t>(axis));
  }
  return hash_bytes(std::as_bytes(std::span(settings)));
}

class NativeProjector final : public model::Projector,
                              public std::enable_shared_from_this<NativeProjector> {
 public:
  NativeProjector(const model::ProjectorBlueprint& projector, const model::Blueprint& model,
                  const ProjectorOptions& options, std::shared_ptr<ThreadPool> pool)
      : kernels_(options.runner.kernels != nullptr ? *options.runner.kernels
                                                   : kernels::find_kernels(options.runner.isa)),
        pool_(std::move(pool)),
        senses_(projector, model, pool_->size()),
        tokenize_(options.tokenize),
        max_joined_rows_(joins_pictures(model) ? options.runner.max_step_tokens : 0),
        has_coordinates_(std::ranges::any_of(
            model.ropes, [](const model::Rope& rope) { return !rope.axes.empty(); })),
        cache_(options.cache_bytes) {
    senses_.weights.load(kernels_, *pool_, options.runner.on_progress);
    identity_ = media::digest_of(
        {}, {options.identity(), hash_media_settings(model), kernels::kArithmeticVersion});
  }

  model::MediaItem read(const Media& item) const override {
    const FloatMode float_mode;
    const media::Kind kind = media::kind_of(item.bytes());
    const std::optional<NativeSense>& sense = senses_.of(kind);
    if (!sense) {
      fail(ErrorKind::unsupported, "this projector reads no {}",
           kind == media::Kind::picture ? "images" : "audio");
    }
    auto [cut, digest] = kind == media::Kind::picture ? cut_picture(*sense, item.bytes())
                                                      : cut_sound(*sense, item.bytes());
    model::MediaItem result;
    for (auto& part : cut) {
      if (const auto* text = std::get_if<std::string>(&part)) {
        std::ranges::copy(tokenize_(*text), std::back_inserter(result.tokens));
        continue;
      }
      auto& input = std::get<model::TowerInput>(part);
      model::InputRows layout = layout_of(kind, sense->network.measure(input).grid);
      result.chunks.push_back(std::make_shared<Chunk>(
          shared_from_this(), sense->network, std::move(input), std::move(layout),
          media::digest_of(digest, {result.chunks.size()})));
      std::ranges::copy(result.chunks.back()->tokens(), std::back_inserter(result.tokens));
    }
    if (result.chunks.empty()) {
      fail(ErrorKind::invalid_argument, "it is too small for this projector");
    }
    return result;
  }

  model::Wording wording(media::Kind kind) const override {
    const std::optional<NativeSense>& sense = senses_.of(kind);
    return sense ? sense->wording : model::Wording();
  }

  std::uint64_t encoded_chunks() const override { return encoded_; }

 private:
  class Chunk final : public model::MediaChunk {
   public:
    Chunk(std::shared_ptr<const NativeProjector> projector, const TowerNetwork& network,
          model::TowerInput input, model::InputRows layout, const media::Digest& digest)
        : projector_(std::move(projector)),
          network_(network),
          input_(std::move(input)),
          layout_(std::move(layout)),
          digest_(digest),
          tokens_(media::tokens_of(digest, layout_.count)) {}

    std::span<const Token> tokens() const override { return tokens_; }
    const model::InputRows& layout() const override { return layout_; }
    std::unique_ptr<model::Encoding> encode(model::Salt salt) const override {
      return std::make_unique<Pieces>(*this, media::digest_of(digest_, {salt}));
    }

   private:
    class Pieces final : public model::Encoding {
     public:
      Pieces(const Chunk& chunk, const media::Digest& key) : chunk_(chunk), key_(key) {}

      EncodedRows advance() override {
        const NativeProjector& projector = *chunk_.projector_;
        if (const EncodedRows* known = projector.cache_.find(key_)) return *known;
        if (!run_) run_.emplace(chunk_.network_, chunk_.input_);
        std::optional<std::vector<float>> values = run_->advance(
            projector.kernels_, *projector.pool_, kPieceWork * projector.pool_->size());
        if (!values) return nullptr;
        run_.reset();
        return projector.keep(key_, chunk_.layout_, std::move(*values));
      }

     private:
      const Chunk& chunk_;
      media::Digest key_;
      std::optional<TowerRun> run_;
    };

    std::shared_ptr<const NativeProjector> projector_;
    const TowerNetwork& network_;
    model::TowerInput input_;
    model::InputRows layout_;
    media::Digest digest_;
    std::vector<Token> tokens_;
  };

  // The digests are of the pixels or samples, so that a file's format and tags make no difference.
  std::pair<model::Cut, media::Digest> cut_picture(const NativeSense& sense,
                                                   std::string_view file) const {
    const media::Picture picture = media::decode_picture(file);
    const std::uint64_t width = picture.width;
    const media::Digest digest =
        media::digest_of(identity_, {0, width}, std::as_bytes(std::span(picture.rgb)));
    return {sense.cut_picture(picture), digest};
  }

  std::pair<model::Cut, media::Digest> cut_sound(const NativeSense& sense,
                                                 std::string_view file) const {
    const media::Sound sound = media::decode_sound(file);
    const std::uint64_t rate = sound.rate;
    const media::Digest digest =
        media::digest_of(identity_, {1, rate}, std::as_bytes(std::span(sound.samples)));
    return {sense.cut_sound(sound), digest};
  }

  model::InputRows layout_of(media::Kind kind, const model::Grid& grid) const {
    const auto count = static_cast<int>(grid.rows());
    model::InputRows rows{.count = count, .positions = count};
    if (kind == media::Kind::sound) return rows;
    rows.causal = max_joined_rows_ == 0;
    if (!rows.causal && count > max_joined_rows_) {
      fail(ErrorKind::limit_exceeded,
           "the model must read its {} tokens in one step, and batch_size (-b) is {}", count,
           max_joined_rows_);
    }
    if (!has_coordinates_) return rows;
    rows.positions = std::max(grid.height, grid.width);
    rows.coordinates.resize(4 * grid.rows());
    for (int i = 0; i < count; ++i) {
      rows.coordinates[count + i] = i / grid.width;
      rows.coordinates[2 * count + i] = i % grid.width;
    }
    return rows;
  }

  EncodedRows keep(const media::Digest& key, const model::InputRows& layout,
                   std::vector<float> values) const {
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
      fail(ErrorKind::invalid_file, "the projector gives values that are not finite");
    }
    auto rows = std::make_shared<model::InputRows>(layout);
    rows->values = std::move(values);
    ++encoded_;
    cache_.add(key, rows,
               std::span(rows->values).size_bytes() + std::span(rows->coordinates).size_bytes());
    return rows;
  }

  const kernels::Kernels& kernels_;
  std::shared_ptr<ThreadPool> pool_;
  NativeSenses senses_;
  decltype(ProjectorOptions::tokenize) tokenize_;
  int max_joined_rows_;  // 0 if a picture's rows are causal
  bool has_coordinates_;
  media::Digest identity_{};
  /// The rows of recent chunks, for when the text before an item changes. Only the thread that
  /// encodes uses it.
  mutable LruCache<media::Digest, EncodedRows> cache_;
  mutable std::atomic<std::uint64_t> encoded_ = 0;
};

}  // namespace

ProjectorFootprint projector_footprint(const model::ProjectorBlueprint& projector,
                                       const model::Blueprint& model, int threads) {
  const NativeSenses senses(projector, model, threads);
  return {.weights = senses.weights.bytes(),
          .work = std::max(senses.sight ? senses.sight->work_bytes : 0,
                           senses.hearing ? senses.hearing->work_bytes : 0)};
}

std::shared_ptr<model::Projector> make_native_projector(const model::ProjectorBlueprint& projector,
                                                        const model::Blueprint& model,
                                                        const ProjectorOptions& options,
                                                        std::shared_ptr<ThreadPool> pool) {
  return std::make_shared<NativeProjector>(projector, model, options, std::move(pool));
}

}  // namespace lockstep::cpu
