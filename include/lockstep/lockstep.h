#pragma once

// The whole public API. Start at Engine, in engine.h.

#include "lockstep/embedding.h"
#include "lockstep/engine.h"
#include "lockstep/error.h"
#include "lockstep/grammar.h"
#include "lockstep/log.h"
#include "lockstep/model_files.h"
#include "lockstep/selftest.h"
#include "lockstep/version.h"
