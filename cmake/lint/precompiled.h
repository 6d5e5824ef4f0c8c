// clang reads only what a file uses of a precompiled header, so this one serves all files.
#pragma once

#include <google/protobuf/generated_message_reflection.h>
#include <google/protobuf/message.h>
#include <google/protobuf/repeated_field.h>

#include <caf/all.hpp>

#include "../precompiled_tests.h"
