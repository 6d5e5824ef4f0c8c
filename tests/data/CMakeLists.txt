troupe_test(data SOURCES cache_test.cpp files_test.cpp order_test.cpp LIBRARIES troupe_data)
