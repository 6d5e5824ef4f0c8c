#include "launcher/program.h"

int main(int argc, char** argv) { return troupe::launcher::run_program(argc, argv); }
