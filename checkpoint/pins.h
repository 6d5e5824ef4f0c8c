// A checkpoint's folder is pinned while it holds a file called PINNED, whoever made that file.
#pragma once

#include <string_view>

#include "core/file_system.h"

namespace troupe::checkpoint {

Path pin_file(const Path& checkpoint);

/// False for a missing folder.
bool is_pinned(FileSystem& fs, const Path& checkpoint);

/// Once this returns the pin is durable, and no removal takes the checkpoint, not even one that is
/// under way. Throws InputError if the folder is missing or a removal came first.
void pin(FileSystem& fs, const Path& checkpoint, std::string_view text = "1");

/// Returns whether there was a pin. A missing folder has none.
bool unpin(FileSystem& fs, const Path& checkpoint);

}  // namespace troupe::checkpoint
