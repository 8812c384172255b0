# cmake -B build -DCMAKE_PREFIX_PATH="INFERPOOL_FOLDER;ONNXRUNTIME_PREFIX" && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(onnxruntime_host CXX)

find_package(inferpool CONFIG REQUIRED)
find_path(ORT_INCLUDE onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(ORT_LIBRARY onnxruntime REQUIRED)

add_executable(host host.cpp)
target_compile_features(host PRIVATE cxx_std_17)
target_include_directories(host PRIVATE ${ORT_INCLUDE})
target_link_libraries(host inferpool::inferpool ${ORT_LIBRARY})
