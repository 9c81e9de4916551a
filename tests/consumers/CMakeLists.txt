# A user's project. It fetches pinlane from PINLANE_URL if that is set, and finds it otherwise.
cmake_minimum_required(VERSION 3.16...4.0)
project(consumer LANGUAGES C CXX)

if(PINLANE_URL)
  include(FetchContent)
  FetchContent_Declare(pinlane GIT_REPOSITORY "${PINLANE_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(pinlane)
else()
  find_package(pinlane 0.1 REQUIRED COMPONENTS pinned tables scratch planner)
endif()

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -pedantic -Werror -fsanitize=address)
add_link_options(-fsanitize=address)

foreach(language c cpp)
  foreach(library pinlane static)
    add_executable(${language}_${library} consumer.${language})
    target_link_libraries(${language}_${library} PRIVATE pinlane::${library})
  endforeach()
endforeach()
