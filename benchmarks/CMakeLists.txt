add_executable(checkpoint_io checkpoint_io.cpp)
target_link_libraries(checkpoint_io PRIVATE troupe_checkpoint)

add_executable(gpu_kernels gpu_kernels.cpp)
target_link_libraries(gpu_kernels PRIVATE troupe_compute)
# Beside troupe, as both look for the CUDA module beside themselves.
set_target_properties(gpu_kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(coordinator_scale coordinator_scale.cpp)
target_link_libraries(coordinator_scale PRIVATE troupe_actors)

add_executable(forensics_cost forensics_cost.cpp)
target_link_libraries(forensics_cost PRIVATE troupe_launcher)

add_executable(matmul_ceiling matmul_ceiling.cpp)
target_link_libraries(matmul_ceiling PRIVATE troupe_compute ${DNNL_LIBRARY})
