// A projector as data: how an item is cut into chunks, and the tower that encodes each chunk.
//
// A tower turns a grid of rows into another, by a flat list of stages. For a picture the first grid
// has a row for each patch, and for a sound one for each frame. The last has the rows that the
// language model reads. As with a Blueprint, a family's file in this folder writes the stages and
// checks every shape, and a runner executes them.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "media/item.h"
#include "model/blueprint.h"
#include "model/media.h"

namespace lockstep::model {

/// Rows lie plane after plane, and in a plane from the top left, as text does. A sound's time may
/// run along either side. Planes only keep windows apart: attention spans them all.
struct Grid {
  int height = 1;
  int width = 1;
  int planes = 1;

  std::size_t rows() const { return std::size_t{1} * planes * height * width; }
};

/// A window's place along one side of a grid. Rows in the padding are zeros.
struct Slide {
  int size = 1;
  int stride = 1;
  int pad_before = 0;
  int pad_after = 0;

  int places(int length) const { return (length + pad_before + pad_after - size) / stride + 1; }
};

/// Makes one row of all those under a window. With a matrix after it, this is a convolution.
struct Window {
  enum class Join {
    by_row,      // [height, width, values], as in a pixel shuffle or a stack of frames
    by_channel,  // [values, height, width], as PyTorch lays out a convolution's kernel
    mean,
  };

  Slide down = Slide();
  Slide across = Slide();
  Join join = Join::by_row;

  Grid after(const Grid& grid) const {
    return {down.places(grid.height), across.places(grid.width), grid.planes};
  }
};

/// Replaces the rows by new ones. Each part may be absent, and they apply in this order:
///
///     h = input_norm((input_scale * window(x) - offsets) * scales)
///     y = linear(h), or activation(gate(h)) * linear(h) if there is a gate
///     x = bounds(activation(output_norm(y))), without the activation if the gate had it
struct RowMap {
  Window window = Window();
  float input_scale = 1;
  Tensor offsets = Tensor();  // [inputs]
  Tensor scales = Tensor();   // [inputs]
  Norm input_norm = Norm();
  Linear gate = Linear();
  Linear linear = Linear();
  Norm output_norm = Norm();
  std::optional<Activation> activation;
  Bounds bounds = Bounds();  // ReLU is a low bound of 0
};

/// Adds a weighted sum of a table's rows to each row, which covers both a lookup and a table that
/// is resized to the grid. The terms are added in order, each by one fused multiply-add.
struct Positions {
  struct Term {
    std::size_t row = 0;
    float weight = 1;
  };

  Tensor table = Tensor();  // [any, width]
  /// Any thread may call it.
  std::function<std::vector<Term>(const Grid& grid, int row, int column)> terms;
};

/// Lays the grid out as one line, and keeps its first TowerInput::kept rows.
struct Trim {};

/// Deepstack's side branch. Its result is joined to the right of the tower's, whose grid it has.
struct Tap {
  std::vector<RowMap> maps;
};

/// A conformer's attention: x += output_norm(output(attention(input_norm(x)))). A row sees itself
/// and those just before it, one for each row of `distances`. A head's score for a row d back is
///
///     (scale * query_scales * q) . (key_scale * k + distance_key(distances[d]))
///
/// which then goes through soft_cap * tanh(score / soft_cap).
struct LocalAttention {
  Norm input_norm = Norm();
  Linear query = Linear();  // [width, width], as all five matrices are
  Linear key = Linear();
  Linear value = Linear();
  Tensor query_scales = Tensor();  // [head_size], which divides the width
  float scale = 1;
  float key_scale = 1;
  Tensor distances = Tensor();  // [window, width]
  Linear distance_key = Linear();
  float soft_cap = 0;
  Linear output = Linear();
  Norm output_norm = Norm();
};

/// A conformer's convolution module. With a and b the halves of input(input_norm(x)),
///
///     x += output(silu(norm(convolve(a * sigmoid(b)))))
struct GatedConvolution {
  Norm input_norm = Norm();
  Linear input = Linear();   // [2 * width, width]
  Tensor kernel = Tensor();  // [taps, width], causal and channel by channel; the last is the newest
  Norm norm = Norm();
  Linear output = Linear();  // [width, width]
};

/// A Block's body is Attention over all the rows, or FeedForward.
using Stage = std::variant<RowMap, Positions, Trim, Tap, Block, LocalAttention, GatedConvolution>;

struct Tower {
  int input_width = 0;
  std::vector<Stage> stages;
  /// If an Attention has a rope, these rotate one part of its heads after another, by the grid's
  /// rows and columns.
  std::vector<Rope> ropes;
};

/// What a tower reads of one chunk.
struct TowerInput {
  Grid grid = Grid();
  int kept = 0;      // for a Trim
  int attended = 0;  // unless it is 0, a Block's attention sees only this many rows, from the first
  /// Writes the `input_width` values of a row. Any thread may call it.
  std::function<void(std::size_t row, float* out)> read;
};

/// An item as the model reads it: chunks, and between them text in which special tokens are parsed.
using Cut = std::vector<std::variant<std::string, TowerInput>>;

/// A model's sight or its hearing.
struct Sense {
  Tower tower = Tower();
  Wording wording = Wording();
  Grid largest = Grid();  // a chunk's with the most rows, for the memory plan
  // A sense has one of these two. They use exact arithmetic, and any thread may call them.
  std::function<Cut(const media::Picture&)> cut_picture;
  std::function<Cut(const media::Sound&)> cut_sound;
};

struct ProjectorBlueprint {
  std::optional<Sense> sight;
  std::optional<Sense> hearing;
};

}  // namespace lockstep::model
