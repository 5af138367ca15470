#include "runners/llama/media/projector.h"

#include <mtmd-helper.h>
#include <mtmd.h>

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/lru_cache.h"
#include "formats/gguf.h"
#include "media/decode.h"
#include "media/digest.h"
#include "media/resample.h"
#include "os/file.h"
#include "runners/llama/library.h"
#include "runners/llama/media/mtmd_versions.h"

namespace lockstep::llama {
namespace {

using media::digest_of;
using SharedRows = std::shared_ptr<const model::InputRows>;

class MtmdProjector final : public model::Projector,
                            public std::enable_shared_from_this<MtmdProjector> {
 public:
  MtmdProjector(std::shared_ptr<const llama_model> model, const ProjectorSettings& settings)
      : model_(std::move(model)),
        context_(open(settings)),
        max_joint_rows_(settings.max_joint_rows),
        identity_(digest_of(
            {}, {hash_file(settings.path), static_cast<std::uint64_t>(settings.image_min_tokens),
                 static_cast<std::uint64_t>(settings.image_max_tokens)})),
        cache_(settings.cache_bytes) {}

  model::MediaItem read(const Media& media) const override {
    const Owned<mtmd_bitmap> bitmap = decode(media.bytes());
    const Parts parts = cut_up(bitmap.get());
    const media::Digest digest = digest_of_bitmap(bitmap.get());
    model::MediaItem item;
    for (std::size_t i = 0; i < MTMD_CALL(mtmd_input_chunks_size)(parts.get()); ++i) {
      const mtmd_input_chunk* part = MTMD_CALL(mtmd_input_chunks_get)(parts.get(), i);
      std::span<const Token> tokens;
      if (MTMD_CALL(mtmd_input_chunk_get_type)(part) == MTMD_INPUT_CHUNK_TYPE_TEXT) {
        tokens = text_of(part);
      } else {
        item.chunks.push_back(std::make_shared<Chunk>(
            shared_from_this(), std::shared_ptr<const mtmd_input_chunk>(parts, part),
            digest_of(digest, {i}), layout_of(part)));
        tokens = item.chunks.back()->tokens();
      }
      item.tokens.insert(item.tokens.end(), tokens.begin(), tokens.end());
    }
    if (item.chunks.empty()) fail(ErrorKind::invalid_argument, "the projector makes nothing of it");
    return item;
  }

  std::uint64_t encoded_chunks() const override { return encoded_; }

 private:
  using Parts = std::shared_ptr<mtmd_input_chunks>;

  class Chunk final : public model::MediaChunk {
   public:
    Chunk(std::shared_ptr<const MtmdProjector> projector,
          std::shared_ptr<const mtmd_input_chunk> part, const media::Digest& digest,
          model::InputRows layout)
        : projector_(std::move(projector)),
          part_(std::move(part)),
          digest_(digest),
          layout_(std::move(layout)),
          tokens_(media::tokens_of(digest, layout_.count)) {}

    std::span<const Token> tokens() const override { return tokens_; }
    const model::InputRows& layout() const override { return layout_; }
    std::unique_ptr<model::Encoding> encode(model::Salt salt) const override {
      return std::make_unique<WholeEncoding>(*this, salt);
    }

   private:
    /// libmtmd encodes a chunk in one piece.
    class WholeEncoding final : public model::Encoding {
     public:
      WholeEncoding(const Chunk& chunk, model::Salt salt) : chunk_(chunk), salt_(salt) {}

      SharedRows advance() override {
        return chunk_.projector_->encode(chunk_.part_.get(), digest_of(chunk_.digest_, {salt_}),
                                         chunk_.layout_);
      }

     private:
      const Chunk& chunk_;
      model::Salt salt_;
    };

    std::shared_ptr<const MtmdProjector> projector_;
    std::shared_ptr<const mtmd_input_chunk> part_;
    media::Digest digest_;
    model::InputRows layout_;  // without values
    std::vector<Token> tokens_;
  };

  Owned<mtmd_context> open(const ProjectorSettings& settings) const {
    route_log(MTMD_CALL(mtmd_helper_log_set));
    mtmd_context_params params = MTMD_CALL(mtmd_context_params_default)();
    params.use_gpu = settings.offload;
    params.print_timings = false;
    params.n_threads = settings.threads;
    params.warmup = false;  // which would take the memory for the largest image
    if (settings.image_min_tokens > 0) params.image_min_tokens = settings.image_min_tokens;
    if (settings.image_max_tokens > 0) params.image_max_tokens = settings.image_max_tokens;
    const Watch watch;
    mtmd_context* context =
        MTMD_CALL(mtmd_init_from_file)(settings.path.c_str(), model_.get(), params);
    if (context == nullptr) {
      fail(ErrorKind::invalid_file, "cannot load {} as this model's projector: {}",
           settings.path.string(), watch.errors());
    }
    return {context, MTMD_CALL(mtmd_free)};
  }

  Owned<mtmd_bitmap> decode(std::string_view bytes) const {
    const bool is_sound = media::kind_of(bytes) == media::Kind::sound;
    if (is_sound ? !MTMD_CALL(mtmd_support_audio)(context_.get())
                 : !MTMD_CALL(mtmd_support_vision)(context_.get())) {
      fail(ErrorKind::unsupported, "it is a {} file, and this projector reads no {}",
           media::format_of(bytes), is_sound ? "audio" : "images");
    }
    const auto free_bitmap = MTMD_CALL(mtmd_bitmap_free);
    if (is_sound) {
      const media::Sound sound = media::resample(
          media::decode_sound(bytes), MTMD_CALL(mtmd_get_audio_sample_rate)(context_.get()));
      return {MTMD_CALL(mtmd_bitmap_init_from_audio)(sound.samples.size(), sound.samples.data()),
              free_bitmap};
    }
    const media::Picture picture = media::decode_picture(bytes);
    return {MTMD_CALL(mtmd_bitmap_init)(picture.width, picture.height, picture.rgb.data()),
            free_bitmap};
  }

  /// One item at a time, so that its chunks never depend on its neighbours.
  Parts cut_up(const mtmd_bitmap* bitmap) const {
    Parts parts(MTMD_CALL(mtmd_input_chunks_init)(), MTMD_CALL(mtmd_input_chunks_free));
    const auto text = marker_text<mtmd_input_text>(MTMD_CALL(mtmd_default_marker)());
    attempt("prepare it", Watch::Mode::loading, [&] {
      return MTMD_CALL(mtmd_tokenize)(context_.get(), parts.get(), &text, &bitmap, 1);
    });
    return parts;
  }

  /// libmtmd reports a failure by a status, or by an exception of its own.
  template <class Call>
  static void attempt(std::string_view action, Watch::Mode mode, const Call& call) {
    const Watch watch(mode);
    try {
      if (call() == 0) return;
    } catch (const std::runtime_error& error) {
      fail(ErrorKind::invalid_argument, "the projector cannot {}: {}", action, error.what());
    }
    fail(ErrorKind::invalid_argument, "the projector cannot {}: {}", action, watch.errors());
  }

  /// Of the pixels or samples, so that the file's format and tags make no difference.
  media::Digest digest_of_bitmap(const mtmd_bitmap* bitmap) const {
    const std::span data(MTMD_CALL(mtmd_bitmap_get_data)(bitmap),
                         MTMD_CALL(mtmd_bitmap_get_n_bytes)(bitmap));
    return digest_of(identity_,
                     {MTMD_CALL(mtmd_bitmap_is_audio)(bitmap),
                      MTMD_CALL(mtmd_bitmap_get_nx)(bitmap), MTMD_CALL(mtmd_bitmap_get_ny)(bitmap)},
                     std::as_bytes(data));
  }

  static std::span<const Token> text_of(const mtmd_input_chunk* part) {
    std::size_t count = 0;
    const llama_token* first = MTMD_CALL(mtmd_input_chunk_get_tokens_text)(part, &count);
    const std::span<const Token> tokens(first, count);
    if (std::ranges::count(tokens, LLAMA_TOKEN_NULL) > 0) {
      fail(ErrorKind::unsupported,
           "the projector is for another model: it needs a token that this one lacks");
    }
    return tokens;
  }

  model::InputRows layout_of(const mtmd_input_chunk* part) const {
    model::InputRows rows = {
        .count = static_cast<int>(MTMD_CALL(mtmd_input_chunk_get_n_tokens)(part)),
        .causal = !MTMD_CALL(mtmd_decode_use_non_causal)(context_.get(), part),
        .positions = MTMD_CALL(mtmd_input_chunk_get_n_pos)(part)};
    if (rows.count <= 0) fail(ErrorKind::invalid_argument, "it is too small for this projector");
    if (!rows.causal && rows.count > max_joint_rows_) {
      fail(ErrorKind::limit_exceeded,
           "the model must read its {} tokens in one step, and batch_size (-b) is {}", rows.count,
           max_joint_rows_);
    }
    if (MTMD_CALL(mtmd_decode_use_mrope)(context_.get())) {
      rows.coordinates =
          coordinates_of(MTMD_CALL(mtmd_input_chunk_get_tokens_image)(part), rows.count);
    }
    return rows;
  }

  /// Time, row, column and a spare. A sound, for which `image` is null, moves along them all.
  static std::vector<std::int32_t> coordinates_of(const mtmd_image_tokens* image,
                                                  std::size_t count) {
    std::vector<std::int32_t> all(4 * count);
    for (std::uint32_t i = 0; i < count; ++i) {
      mtmd_decoder_pos at = {i, i, i, i};
      if (image != nullptr) {
        at = MTMD_CALL(mtmd_image_tokens_get_decoder_pos)(image, 0, i);
        const mtmd_decoder_pos later = MTMD_CALL(mtmd_image_tokens_get_decoder_pos)(image, 1, i);
        if (later.t != at.t + 1 || later.y != at.y + 1 || later.x != at.x + 1) {
          fail(ErrorKind::unsupported, "this projector's way to number positions is not supported");
        }
      }
      const std::uint32_t axes[] = {at.t, at.y, at.x, at.z};
      for (std::size_t axis = 0; axis < 4; ++axis) {
        all[axis * count + i] = static_cast<std::int32_t>(axes[axis]);
      }
    }
    return all;
  }

  SharedRows encode(const mtmd_input_chunk* part, const media::Digest& digest,
                    const model::InputRows& layout) const {
    if (const SharedRows* known = cache_.find(digest)) return *known;
    attempt("encode an image or a sound", Watch::Mode::computing,
            [&] { return MTMD_CALL(mtmd_encode_chunk)(context_.get(), part); });
    ++encoded_;
    const std::size_t width = LLAMA_CALL(llama_model_n_embd_inp)(model_.get());
    const float* values = MTMD_CALL(mtmd_get_output_embd)(context_.get());
    const auto rows = std::make_shared<model::InputRows>(layout);
    rows->values.assign(values, values + width * layout.count);
    cache_.add(digest, rows,
               std::span(rows->values).size_bytes() + std::span(rows->coordinates).size_bytes());
    return rows;
  }

  std::shared_ptr<const llama_model> model_;
  Owned<mtmd_context> context_;
  int max_joint_rows_;
  media::Digest identity_;
  /// The rows of recent chunks, for when the text before an image changes. Only the thread that
  /// encodes uses it.
  mutable LruCache<media::Digest, SharedRows> cache_;
  mutable std::atomic<std::uint64_t> encoded_ = 0;
};

}  // namespace

ProjectorFacts inspect_projector(const std::filesystem::path& path) {
  const formats::Metadata metadata = formats::read_gguf_metadata(path);
  const ProjectorFacts facts = {
      .reads_images = metadata.find<bool>("clip.has_vision_encoder") == true,
      .reads_audio = metadata.find<bool>("clip.has_audio_encoder") == true,
      .file_bytes = File(path).size()};
  if (!facts.reads_images && !facts.reads_audio) {
    fail(ErrorKind::invalid_file, "{} is not a projector: it has no encoder for images or audio",
         path.string());
  }
  return facts;
}

std::shared_ptr<model::Projector> load_projector(const std::shared_ptr<const llama_model>& model,
                                                 const ProjectorSettings& settings) {
  const FileStamps stamps({settings.path});
  auto projector = std::make_shared<MtmdProjector>(model, settings);
  stamps.check_unchanged();
  return projector;
}

}  // namespace lockstep::llama
