#include "checkpoint/pins.h"

#include "checkpoint/names.h"
#include "core/error.h"

namespace troupe::checkpoint {

Path pin_file(const Path& checkpoint) { return checkpoint / kPinFile; }

bool is_pinned(FileSystem& fs, const Path& checkpoint) { return exists(fs, pin_file(checkpoint)); }

void pin(FileSystem& fs, const Path& checkpoint, std::string_view text) {
  try {
    replace_file(fs, pin_file(checkpoint), text);
  } catch (const IoError&) {
    if (is_directory(fs, checkpoint)) throw;
  }
  // A removal renames the folder and then looks for a pin. So it will see one that is still under
  // this name now.
  if (!is_pinned(fs, checkpoint)) {
    throw InputError("cannot pin " + checkpoint.string() +
                     ": there is no such folder, or it has just been removed");
  }
}

bool unpin(FileSystem& fs, const Path& checkpoint) {
  if (!fs.remove(pin_file(checkpoint))) return false;
  // Retention may take the folder as soon as the pin is gone.
  try {
    fs.sync_directory(checkpoint);
  } catch (const IoError&) {
    if (exists(fs, checkpoint)) throw;
  }
  return true;
}

}  // namespace troupe::checkpoint
