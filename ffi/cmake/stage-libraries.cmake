# Run with `cmake -P`: turns the libraries that cargo left in FROM into the ones users link, in TO.

function(run)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE output)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "`${ARGN}` ended with ${status}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

# Unchanged files keep their times, so that nothing is linked again.
file(SHA256 "${FROM}/libpinlane.so" fresh)
if(EXISTS "${TO}/${SONAME}" AND EXISTS "${TO}/libpinlane.a")
  file(SHA256 "${TO}/${SONAME}" staged)
  if(fresh STREQUAL staged)
    return()
  endif()
endif()

# Cargo's archive exposes Rust's standard library, which clashes with that of a Rust library from
# another compiler or built with LTO. Link it into one object, and make all but pinlane_* local.
run("${NM}" --dynamic --defined-only "${FROM}/libpinlane.so")
string(REGEX MATCHALL "pinlane_[a-z0-9_]+" exported "${output}")
list(TRANSFORM exported PREPEND "--undefined=" OUTPUT_VARIABLE roots)
list(TRANSFORM exported PREPEND "--keep-global-symbol=" OUTPUT_VARIABLE kept)
run("${LD}" --relocatable --gc-sections --force-group-allocation ${roots} "${FROM}/libpinlane.a"
    -o "${TO}/pinlane.o")
run("${OBJCOPY}" ${kept} --strip-debug --remove-section=.llvmbc --remove-section=.llvmcmd
    "${TO}/pinlane.o")
file(REMOVE "${TO}/libpinlane.a")
run("${AR}" rcs "${TO}/libpinlane.a" "${TO}/pinlane.o")
file(REMOVE "${TO}/pinlane.o")

run("${CMAKE_COMMAND}" -E copy "${FROM}/libpinlane.so" "${TO}/${SONAME}")
file(CREATE_LINK "${SONAME}" "${TO}/libpinlane.so" SYMBOLIC)
