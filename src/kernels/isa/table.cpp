// Collects this instruction set's functions into its Kernels table.

#include "kernels/isa/entries.h"

#define LOCKSTEP_QUOTE(name) #name
#define LOCKSTEP_NAME(name) LOCKSTEP_QUOTE(name)

namespace lockstep::kernels::LOCKSTEP_ISA {

const Kernels& table() {
  static constexpr Kernels kernels{
      .name = LOCKSTEP_NAME(LOCKSTEP_ISA),
      .pack_panel = pack_panel,
      .quantise_row = quantise_row,
      .multiply_quantised = multiply_quantised,
      .multiply_floats = multiply_floats,
      .add_thin_product = add_thin_product,
      .store_tile = store_tile,
      .activate = activate,
      .activate_gated = activate_gated,
      .scale = scale,
      .soft_cap = soft_cap,
      .add_scaled = add_scaled,
      .dot = dot,
      .normalise = normalise,
      .rotate = rotate,
      .store_key_value = store_key_value,
      .attend = attend,
      .merge_partial = merge_partial,
      .merge_sink = merge_sink,
      .finish_partial = finish_partial,
      .multiply = multiply,
      .convolve = convolve,
      .apply_delta_rule = apply_delta_rule,
      .selective_scan = selective_scan,
      .max_value = max_value,
      .exp_sum = exp_sum,
      .indexes_within = indexes_within,
      .tally_at_least = tally_at_least,
      .contenders = contenders,
      .offset_sums = offset_sums,
      .weighted_offset_sum = weighted_offset_sum,
      .divide = divide,
      .closeness = closeness,
  };
  return kernels;
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
