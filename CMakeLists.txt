cmake_minimum_required(VERSION 3.21)
project(interpol LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR MSVC)
  message(FATAL_ERROR "The native back end needs the vector extensions of GCC or Clang")
endif()

option(INTERPOL_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS cpu/*.cpp)

# One library for each instruction set, so that the linker cannot hand an AVX2 copy of an inline
# function to the baseline. None is linked to torch or Python.
function(host_library isa)
  add_library(${isa} MODULE ${sources})
  set_target_properties(${isa} PROPERTIES
    PREFIX "libinterpol_" SUFFIX ".so" CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${isa} PRIVATE cpu cuda)
  target_compile_options(${isa} PRIVATE ${ARGN} -Wall -Wno-psabi -Wno-missing-braces -fno-math-errno)
  if(INTERPOL_SANITIZE)
    set(sanitize -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
    # These compile a third faster. Undefined behaviour then traps, and a debugger shows where.
    set(quick -fsanitize-undefined-trap-on-error --param asan-instrumentation-with-call-threshold=0)
    target_compile_options(${isa} PRIVATE -O0 -g1 ${sanitize} ${quick})
    target_link_options(${isa} PRIVATE ${sanitize})
  else()
    target_compile_options(${isa} PRIVATE -O2)
  endif()
  install(TARGETS ${isa} LIBRARY DESTINATION interpol/_lib)
endfunction()

host_library(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  host_library(avx2 -mavx2 -mfma -mf16c)
endif()
