// This instruction set's functions, each with the type of its entry in Kernels.
#pragma once

#include <type_traits>

#include "kernels/kernels.h"

namespace lockstep::kernels::LOCKSTEP_ISA {

template <class Pointer>
using Entry = std::remove_pointer_t<Pointer>;

Entry<decltype(Kernels::pack_panel)> pack_panel;
Entry<decltype(Kernels::quantise_row)> quantise_row;
Entry<decltype(Kernels::multiply_quantised)> multiply_quantised;
Entry<decltype(Kernels::multiply_floats)> multiply_floats;
Entry<decltype(Kernels::add_thin_product)> add_thin_product;
Entry<decltype(Kernels::store_tile)> store_tile;
Entry<decltype(Kernels::activate)> activate;
Entry<decltype(Kernels::activate_gated)> activate_gated;
Entry<decltype(Kernels::scale)> scale;
Entry<decltype(Kernels::soft_cap)> soft_cap;
Entry<decltype(Kernels::add_scaled)> add_scaled;
Entry<decltype(Kernels::dot)> dot;
Entry<decltype(Kernels::normalise)> normalise;
Entry<decltype(Kernels::rotate)> rotate;
Entry<decltype(Kernels::store_key_value)> store_key_value;
Entry<decltype(Kernels::attend)> attend;
Entry<decltype(Kernels::merge_partial)> merge_partial;
Entry<decltype(Kernels::merge_sink)> merge_sink;
Entry<decltype(Kernels::finish_partial)> finish_partial;
Entry<decltype(Kernels::multiply)> multiply;
Entry<decltype(Kernels::convolve)> convolve;
Entry<decltype(Kernels::apply_delta_rule)> apply_delta_rule;
Entry<decltype(Kernels::selective_scan)> selective_scan;
Entry<decltype(Kernels::max_value)> max_value;
Entry<decltype(Kernels::exp_sum)> exp_sum;
Entry<decltype(Kernels::indexes_within)> indexes_within;
Entry<decltype(Kernels::tally_at_least)> tally_at_least;
Entry<decltype(Kernels::contenders)> contenders;
Entry<decltype(Kernels::offset_sums)> offset_sums;
Entry<decltype(Kernels::weighted_offset_sum)> weighted_offset_sum;
Entry<decltype(Kernels::divide)> divide;
Entry<decltype(Kernels::closeness)> closeness;

}  // namespace lockstep::kernels::LOCKSTEP_ISA
