add_executable(text_probe probe.cpp)
target_link_libraries(text_probe PRIVATE troupe_data)
target_compile_options(text_probe PRIVATE -O1)
