#pragma once

namespace troupe::launcher {

/// By default an OpenMP thread spins for milliseconds before it sleeps. When anything else wants a
/// core, the thread that it waits for then cannot run, and steps take several times longer. The
/// runtime reads its limit only as it is loaded, so this starts the program again with a short one.
/// Returns if there is one already, or if the user has said how threads wait or where they run.
void restart_with_short_spins(char** argv);

}  // namespace troupe::launcher
