find_package(OpenSSL 3 REQUIRED)

troupe_test(actors
  SOURCES decisions_test.cpp job_test.cpp link_test.cpp orders_test.cpp ../compute/thread_ranks.cpp
  LIBRARIES troupe_actors troupe_test_process troupe_test_support OpenSSL::SSL)

troupe_test(forensics
  SOURCES forensics_test.cpp held_up_test.cpp ../compute/thread_ranks.cpp
  LIBRARIES troupe_actors troupe_test_process troupe_test_support)
