find_package(Boost 1.81 CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)

troupe_library(link
  SOURCES
    link/key_only_tls.cpp
    link/link.cpp
  PUBLIC troupe_core
  PRIVATE Boost::headers OpenSSL::SSL)

troupe_library(actors
  SOURCES
    abandon_job.cpp
    console_desk.cpp
    console_link.cpp
    coordinator.cpp
    dump_collector.cpp
    helpers.cpp
    job.cpp
    lifeline.cpp
    policy.cpp
    rendezvous.cpp
    save_queue.cpp
    shard_writer.cpp
    uplink.cpp
    vitals.cpp
    watchdog.cpp
    worker.cpp
  PUBLIC troupe_link troupe_messages troupe_training
  PRIVATE OpenSSL::Crypto)

# These handle a few messages a second, and the optimizer would double the time they take to build.
target_compile_options(troupe_link PRIVATE -O0)
target_compile_options(troupe_actors PRIVATE -O0)
# The Worker posts to it around each wait for another rank.
set_source_files_properties(vitals.cpp PROPERTIES COMPILE_OPTIONS -O2)
