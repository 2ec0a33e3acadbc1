# dnn is compiled with your program, so your flags choose its speed and its ISA:
#
#     cmake -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS=-march=native
#     cmake --build build && build/consumer
#
# Add -DCMAKE_PREFIX_PATH=PREFIX if dnn is not in a place that CMake searches.
cmake_minimum_required(VERSION 3.13)
project(consumer LANGUAGES C)

find_package(dnn 0.1 REQUIRED)

add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE dnn::dnn)
