add_executable(custom_troupe main.cpp)
target_link_libraries(custom_troupe PRIVATE troupe_launcher)
# Beside troupe, as it too looks for the CUDA module beside itself.
set_target_properties(custom_troupe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
