# The requests that an installation of release 2.10.3, in INSTALLED, accepts and refuses.
# The language is C++ alone, which the package must serve too.
cmake_minimum_required(VERSION 3.19)
project(versions LANGUAGES CXX)

function(expect wanted)
  find_package(dnn ${ARGN} QUIET PATHS "${INSTALLED}" NO_DEFAULT_PATH)
  if(NOT dnn_FOUND EQUAL wanted)
    message(SEND_ERROR "find_package(dnn ${ARGN}) gave ${dnn_FOUND}")
  endif()
endfunction()

expect(1)
foreach(request 0.1 1 2 2.9 2.10.3 "2.10.3;EXACT" 1...3 1...2.10.3 2.10.3...<3)
  expect(1 ${request})
endforeach()
foreach(request 2.10.4 2.11 3 "2.10;EXACT" 1...2.10.2 1...<2.10.3 2.11...3)
  expect(0 ${request})
endforeach()

# Headers suit a target with pointers of any size.
set(CMAKE_SIZEOF_VOID_P 2)
expect(1 2)
