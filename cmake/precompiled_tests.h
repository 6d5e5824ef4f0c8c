// What most tests include, parsed once.
#pragma once

#include <gmock/gmock.h>

#include <fstream>
#include <future>
#include <nlohmann/json.hpp>
#include <random>
#include <ranges>

#include "precompiled_standard.h"
