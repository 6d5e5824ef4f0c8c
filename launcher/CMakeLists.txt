find_package(CLI11 REQUIRED)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)

troupe_library(launcher
  SOURCES
    ckpt.cpp
    ckpt_read.cpp
    ckpt_write.cpp
    command_line.cpp
    completion.cpp
    console.cpp
    console_commands.cpp
    console_prompt.cpp
    console_session.cpp
    console_status.cpp
    datagen.cpp
    doctor.cpp
    doctor_checks.cpp
    dumps.cpp
    eval.cpp
    export.cpp
    generate.cpp
    job_environment.cpp
    list.cpp
    program.cpp
    openmp_spin.cpp
    ranks.cpp
    report.cpp
    signals.cpp
    tokenize.cpp
    train.cpp
  PUBLIC troupe_actors
  PRIVATE CLI11::CLI11 MPI::MPI_CXX nlohmann_json::nlohmann_json PkgConfig::LIBEDIT)
add_library(troupe::launcher ALIAS troupe_launcher)
add_subdirectory(cluster)

add_executable(troupe main.cpp)
target_link_libraries(troupe PRIVATE troupe_launcher)
set_target_properties(troupe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Arguments are parsed once, and the optimizer would double the time that CLI11 takes to build.
set_source_files_properties(command_line.cpp PROPERTIES
  COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}" COMPILE_OPTIONS -O0)
# These only put reports together, and nlohmann's templates are slow to optimize.
set_source_files_properties(ckpt_read.cpp ckpt_write.cpp dumps.cpp report.cpp PROPERTIES
  COMPILE_OPTIONS -Og)
set_source_files_properties(completion.cpp console.cpp console_commands.cpp console_status.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
