// The projectors on a SigLIP tower.

#include "model/towers/projector_families.h"

namespace lockstep::model {

std::vector<ProjectorFamily> siglip_projectors() { return {}; }

}  // namespace lockstep::model
