// The images and sounds of a RandomModel, whose rows are drawn and not encoded.

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "golden/random_model.h"

namespace lockstep::golden {
namespace {

class DrawnEncoding final : public model::Encoding {
 public:
  DrawnEncoding(const model::InputRows& rows, int pieces) : rows_(rows), pieces_(pieces) {}

  std::shared_ptr<const model::InputRows> advance() override {
    return --pieces_ > 0 ? nullptr : std::make_shared<model::InputRows>(rows_);
  }

 private:
  const model::InputRows& rows_;
  int pieces_;
};

class DrawnChunk final : public model::MediaChunk {
 public:
  DrawnChunk(std::vector<Token> tokens, model::InputRows rows, int pieces)
      : tokens_(std::move(tokens)), rows_(std::move(rows)), layout_(rows_), pieces_(pieces) {
    layout_.values.clear();
  }

  std::span<const Token> tokens() const override { return tokens_; }
  const model::InputRows& layout() const override { return layout_; }
  std::unique_ptr<model::Encoding> encode(model::Salt /*salt*/) const override {
    return std::make_unique<DrawnEncoding>(rows_, pieces_);
  }

 private:
  std::vector<Token> tokens_;
  model::InputRows rows_;
  model::InputRows layout_;
  int pieces_;
};

/// Lays the rows out as a picture of so many columns.
void place_on_grid(model::InputRows& rows, int columns) {
  rows.coordinates.resize(std::size_t{4} * rows.count);
  for (int i = 0; i < rows.count; ++i) {
    rows.coordinates[rows.count + i] = i / columns;
    rows.coordinates[2 * rows.count + i] = i % columns;
    rows.positions = std::max({rows.positions, i / columns + 1, i % columns + 1});
  }
}

}  // namespace

void RandomModel::add_media() {
  takes_media = true;
  blueprint.deepstack_layers = draws.between(0, blueprint.layers());
  const bool has_axes = !sometimes();
  for (model::Rope& rope : blueprint.ropes) {
    while (has_axes && rope.axes.size() < rope.frequencies.size()) {
      rope.axes.push_back(static_cast<model::Axis>(draws.between(0, 2)));
    }
  }
  for (model::Block& block : blueprint.blocks) {
    if (auto* attention = std::get_if<model::Attention>(&block.body)) {
      attention->joins_pictures = !sometimes();
    }
  }
}

std::shared_ptr<const model::MediaChunk> RandomModel::draw_chunk(int count) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = std::numeric_limits<Token>::min() + draws.between(0, 1 << 29);
  const std::size_t width = blueprint.width * (std::size_t{1} + blueprint.deepstack_layers);
  model::InputRows rows{.count = count};
  rows.values = draws.floats(count * width, 2);
  rows.causal = draws.between(0, 1) == 0;
  if (!sometimes()) place_on_grid(rows, draws.between(1, 8));
  const int pieces = draws.between(1, 3);
  return std::make_shared<DrawnChunk>(std::move(tokens), std::move(rows), pieces);
}

std::vector<model::PlacedChunk> RandomModel::draw_media(std::span<Token> tokens) {
  std::vector<model::PlacedChunk> media;
  const int size = static_cast<int>(tokens.size());
  for (int end = 0; takes_media;) {
    const int start = end + draws.one_of(std::array{0, 1, 3, size / 8});
    if (start >= size) break;
    const int longest = std::min(draws.one_of(std::array{4, 25, 60}), size - start);
    model::PlacedChunk& placed = media.emplace_back();
    placed.start = start;
    placed.chunk = draw_chunk(draws.between(1, longest));
    placed.whole = !placed.chunk->layout().causal;
    const std::unique_ptr<model::Encoding> encoding = placed.chunk->encode(model::kNoSalt);
    while (!placed.rows) placed.rows = encoding->advance();
    std::ranges::copy(placed.chunk->tokens(), tokens.begin() + start);
    end = placed.end();
  }
  return media;
}

}  // namespace lockstep::golden
