#pragma once

namespace troupe::launcher {

/// All of the `troupe` command; returns its exit code. A program of one's own can call it from
/// `main`, after registering models, presets and problems.
int run_program(int argc, char** argv);

}  // namespace troupe::launcher
