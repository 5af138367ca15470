lockstep_layer(model OPTIMISE COLD LINK lockstep_kernels lockstep_text)

# Each source in arch/ is a family; see arch/architectures.h.
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/arch arch/*.cpp)
list(REMOVE_ITEM families architectures.cpp)
list(TRANSFORM families REPLACE "[.]cpp$" "_family")
list(JOIN families "(), " declarations)
list(JOIN families ", " names)
file(CONFIGURE OUTPUT generated/model/families.h CONTENT [[
#pragma once
#include "model/arch/architectures.h"
namespace lockstep::model {
std::vector<Architecture> @declarations@();
inline constexpr std::vector<Architecture> (*kFamilies[])() = {@names@};
}
]])
target_include_directories(lockstep_model SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
