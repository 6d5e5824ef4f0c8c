find_package(nlohmann_json REQUIRED)

target_sources(troupe_training PRIVATE dry_run.cpp job_plan.cpp plan.cpp report.cpp)
target_link_libraries(troupe_training PRIVATE nlohmann_json::nlohmann_json)
# They run once, and the optimizer would take longer to build them than it could ever save.
set_source_files_properties(dry_run.cpp report.cpp
  TARGET_DIRECTORY troupe_training PROPERTIES COMPILE_OPTIONS -O0)
