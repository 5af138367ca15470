// Deletes a model's files without harming anything else that lies in the cache or the folder.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "hub/repository.h"

namespace lockstep::hub {

/// Deletes the model that `files` make in `repository`, from the earlier snapshots too, since it
/// would otherwise come back in its older revision. Every check comes before the first deletion.
///
/// The files are relative to a snapshot. The projectors that serve no other model go too, and in
/// the cache such drafters. With `is_last`, the repository has no other model, so that is all of
/// them. `all` are the repositories that might link to the files.
void delete_model(const LocalRepository& repository, const std::vector<std::string>& files,
                  bool is_last, std::span<const LocalRepository> all);

}  // namespace lockstep::hub
