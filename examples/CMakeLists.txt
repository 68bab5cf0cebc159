# quick.cpp is built by the consumer tests, with the one compiler line that the README gives.
add_subdirectory(demo)
tkern_add_folder(engine)
add_subdirectory(ggml)
