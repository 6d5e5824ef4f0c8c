#pragma once

#include "data/problems/problem.h"

namespace troupe::data {

void register_algorithmic(Registry<Problem>& registry);
void register_text_to_text(Registry<Problem>& registry);

}  // namespace troupe::data
