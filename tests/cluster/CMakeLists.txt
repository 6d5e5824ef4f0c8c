troupe_test(cluster
  SOURCES cluster_file_test.cpp hosts_test.cpp launch_test.cpp
  LIBRARIES troupe_launcher troupe_test_process)
target_compile_definitions(cluster_test PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
