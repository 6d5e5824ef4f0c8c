find_package(tomlplusplus REQUIRED)

troupe_library(settings
  SOURCES
    settings.cpp
    settings_defaults.cpp
    settings_help.cpp
    settings_request.cpp
    settings_resolve.cpp
    settings_table.cpp
    settings_toml.cpp
    settings_value.cpp
  PUBLIC troupe_compute troupe_data
  PRIVATE tomlplusplus::tomlplusplus)

troupe_library(training
  SOURCES
    assessment.cpp
    data_state.cpp
    evaluation.cpp
    forensics.cpp
    forensics_recorder.cpp
    journal.cpp
    local_model.cpp
    open_data.cpp
    origins.cpp
    run.cpp
    run_files.cpp
    state_pieces.cpp
    trainer.cpp
  PUBLIC troupe_settings troupe_checkpoint troupe_compute troupe_diagnostics)

add_subdirectory(generation)
add_subdirectory(hub)
add_subdirectory(memory)
