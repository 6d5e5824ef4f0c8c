troupe_test(messages SOURCES wire_test.cpp LIBRARIES troupe_messages)
