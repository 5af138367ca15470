lockstep_layer(model OPTIMISE COLD LINK lockstep_media lockstep_text)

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

# Likewise for towers/families/; see towers/projector_families.h.
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/towers/families
     towers/families/*.cpp)
list(TRANSFORM families REPLACE "[.]cpp$" "_projectors")
list(JOIN families "(), " declarations)
list(JOIN families ", " names)
file(CONFIGURE OUTPUT generated/model/projectors.h CONTENT [[
#pragma once
#include "model/towers/projector_families.h"
namespace lockstep::model {
std::vector<ProjectorFamily> @declarations@();
inline constexpr std::vector<ProjectorFamily> (*kProjectorFamilies[])() = {@names@};
}
]])
target_include_directories(lockstep_model SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
