troupe_test(core SOURCES basics_test.cpp LIBRARIES troupe_core)
