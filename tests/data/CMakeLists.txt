troupe_test(data SOURCES files_test.cpp order_test.cpp LIBRARIES troupe_data)
