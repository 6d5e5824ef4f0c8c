// Each command has a file of its own, a line here and a line in program.cpp.
#pragma once

#include "launcher/command_line.h"

namespace troupe::launcher {

void add_train_command(Command& program);
void add_launch_command(Command& program);
void add_console_command(Command& program);
void add_eval_command(Command& program);
void add_generate_command(Command& program);
void add_export_command(Command& program);
void add_tokenize_command(Command& program);
void add_datagen_command(Command& program);
void add_ckpt_command(Command& program);
void add_dumps_command(Command& program);
void add_list_command(Command& program);
void add_doctor_command(Command& program);

}  // namespace troupe::launcher
