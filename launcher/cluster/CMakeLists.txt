set(sources child.cpp cluster_file.cpp hosts.cpp job_command.cpp job_watch.cpp launch.cpp presence.cpp slurm.cpp
  supervisor.cpp words.cpp)
target_sources(troupe_launcher PRIVATE ${sources})
# These spend their time waiting for other processes.
set_source_files_properties(${sources} TARGET_DIRECTORY troupe_launcher PROPERTIES
  COMPILE_OPTIONS -O0)
