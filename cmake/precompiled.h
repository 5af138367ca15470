// The headers that nearly every layer reads; see lockstep_precompile().
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <ranges>
#include <set>
#include <span>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <variant>

#include "base/error.h"
#include "base/json.h"
#include "base/json_reader.h"
#include "base/log.h"
#include "base/strings.h"
#include "lockstep/lockstep.h"

#ifdef LOCKSTEP_PRECOMPILE_TESTS
#include <gtest/gtest.h>
#endif
