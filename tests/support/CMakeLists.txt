troupe_library(test_support SOURCES faulty_file_system.cpp PUBLIC troupe_core)
target_compile_options(troupe_test_support PRIVATE -O1)
