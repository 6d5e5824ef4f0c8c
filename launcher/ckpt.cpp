// troupe ckpt COMMAND ...
#include "launcher/ckpt.h"

#include "launcher/commands.h"

namespace troupe::launcher {

void add_ckpt_command(Command& program) {
  Command ckpt =
      program.subcommand("ckpt", "Inspect and manage checkpoints, troupe's and TensorFlow's.");
  add_ckpt_readers(ckpt);
  add_ckpt_writers(ckpt);
}

}  // namespace troupe::launcher
