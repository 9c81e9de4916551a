// What every piece's C++ header stands on: errors, handles, streams and callbacks.
#ifndef PINLANE_CORE_HPP
#define PINLANE_CORE_HPP

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <limits>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "../pinlane.h"

#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
#define PINLANE_DETAIL_HAS_EXCEPTIONS 1
#else
#define PINLANE_DETAIL_HAS_EXCEPTIONS 0
#endif

// One copy in the process, also among shared libraries built with -fvisibility=hidden.
#if defined(__GNUC__) && !defined(_WIN32)
#define PINLANE_DETAIL_PROCESS_WIDE __attribute__((visibility("default")))
#else
#define PINLANE_DETAIL_PROCESS_WIDE
#endif

#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM)
#define PINLANE_DETAIL_PER_THREAD_STREAM true
#else
#define PINLANE_DETAIL_PER_THREAD_STREAM false
#endif

namespace pinlane {

/// Thrown for every failure but a failure to allocate.
class PINLANE_DETAIL_PROCESS_WIDE error : public std::runtime_error {
  public:
    error(pinlane_status code, const char *message) : std::runtime_error(message), status_(code) {}
    pinlane_status status() const noexcept { return status_; }

  private:
    pinlane_status status_;
};

/// Thrown for a failure to allocate. `status()` tells a full host or card
/// (PINLANE_ERROR_OUT_OF_MEMORY) from a limit (PINLANE_ERROR_LIMIT, or _TIMEOUT after a wait).
class PINLANE_DETAIL_PROCESS_WIDE bad_alloc : public std::bad_alloc {
  public:
    bad_alloc(pinlane_status code, const char *message) : cause_(code, message) {}
    const char *what() const noexcept override { return cause_.what(); }
    pinlane_status status() const noexcept { return cause_.status(); }

  private:
    error cause_;  // Unlike a string, it is copied without throwing.
};

/// Called with each failure before pinlane throws, so that a codebase can throw its own type. If
/// it returns, pinlane throws as usual; without exceptions, it prints the message and aborts.
using error_handler = void (*)(pinlane_status status, const char *message);

namespace detail {
PINLANE_DETAIL_PROCESS_WIDE inline std::atomic<error_handler> installed_handler{nullptr};
}  // namespace detail

/// Sets the process's handler, or removes it given nullptr. Returns the one before.
inline error_handler set_error_handler(error_handler handler) noexcept {
    return detail::installed_handler.exchange(handler);
}

namespace detail {

/// The one way in which these headers fail.
[[noreturn]] inline void fail(pinlane_status status, const char *message, bool allocating = false) {
    // The handler may call pinlane, which may overwrite pinlane_last_error().
    const std::string kept(message);
    if (const error_handler handler = installed_handler.load()) handler(status, kept.c_str());
#if PINLANE_DETAIL_HAS_EXCEPTIONS
    if (status == PINLANE_ERROR_OUT_OF_MEMORY || status == PINLANE_ERROR_LIMIT ||
        (allocating && status == PINLANE_ERROR_TIMEOUT)) {
        throw bad_alloc(status, kept.c_str());
    }
    throw error(status, kept.c_str());
#else
    static_cast<void>(allocating);
    std::fprintf(stderr, "pinlane: %s\n", kept.c_str());
    std::abort();
#endif
}

}  // namespace detail

/// Throws unless `status`, fresh from a call to the C interface, is PINLANE_OK.
inline void check(pinlane_status status) {
    if (status != PINLANE_OK) detail::fail(status, pinlane_last_error());
}

/// A stream as an argument; cudaStream_t and CUstream convert to it. 0 means what it means to CUDA
/// in the calling file: the per-thread stream under `--default-stream per-thread`.
class stream_ref {
  public:
    // A template, so that files built with and without that option link to different functions.
    template <bool PerThread = PINLANE_DETAIL_PER_THREAD_STREAM>
    stream_ref(CUstream_st *stream = nullptr) noexcept
        : stream_(PerThread && !stream ? reinterpret_cast<CUstream_st *>(std::uintptr_t{2})
                                       : stream) {}

    CUstream_st *get() const noexcept { return stream_; }

  private:
    CUstream_st *stream_;
};

namespace detail {

/// `check` for a call that allocates, where running out of time is a failure to allocate too.
inline void check_alloc(pinlane_status status) {
    if (status != PINLANE_OK) fail(status, pinlane_last_error(), true);
}

/// The size of `count` elements; a failure to allocate if it overflows.
template <class T>
std::size_t bytes_of(std::size_t count) {
    if (count > (std::numeric_limits<std::size_t>::max)() / sizeof(T)) {
        const std::string message = std::to_string(count) + " elements of " +
                                    std::to_string(sizeof(T)) + " bytes overflow the address space";
        fail(PINLANE_ERROR_OUT_OF_MEMORY, message.c_str());
    }
    return count * sizeof(T);
}

inline constexpr std::uint64_t forever = (std::numeric_limits<std::uint64_t>::max)();

/// Takes seconds as a double, so that even `hours::max()` converts without overflow.
inline std::uint64_t timeout_ns(std::chrono::duration<double> timeout) noexcept {
    const double nanoseconds = timeout.count() * 1e9;
    if (nanoseconds >= 1e19) return forever;
    return nanoseconds > 0 ? static_cast<std::uint64_t>(nanoseconds + 0.5) : 0;
}

template <auto Destroy>
struct deleter {
    // A destructor has nobody to tell, so the status is dropped; pinlane_last_error() keeps it.
    template <class T>
    void operator()(T *raw) const noexcept {
        static_cast<void>(Destroy(raw));
    }
};

/// Move-only owner of a C handle: `handle<pinlane_table, pinlane_table_release>`.
template <class T, auto Destroy>
using handle = std::unique_ptr<T, deleter<Destroy>>;

/// A struct that begins with its size, filled by its `_init` function.
template <class T>
T initialised(pinlane_status (*init)(T *, std::size_t)) {
    T value;
    check(init(&value, sizeof value));
    return value;
}

/// The whole text of a call whose last arguments are (buffer, capacity, length).
template <class Call>
std::string text_of(Call &&call) {
    std::string text;
    // More than two rounds only if the text grows between them.
    for (;;) {
        std::size_t length = 0;
        check(call(text.data(), text.size() + 1, &length));
        const bool whole = length <= text.size();
        text.resize(length);
        if (whole) return text;
    }
}

/// Carries an exception from a callback, which must not unwind through the library, to the code
/// that made the call: the callback returns `run(...)`, and the caller passes its status to
/// `check`.
class callback_guard {
  public:
    template <class Body>
    pinlane_status run(Body &&body) noexcept {
#if PINLANE_DETAIL_HAS_EXCEPTIONS
        try {
            std::forward<Body>(body)();
        } catch (...) {
            thrown_ = std::current_exception();
            return PINLANE_ERROR_CALLBACK;
        }
#else
        std::forward<Body>(body)();
#endif
        return PINLANE_OK;
    }

    void check(pinlane_status status) {
        if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
        pinlane::check(status);
    }

  private:
    std::exception_ptr thrown_;
};

}  // namespace detail
}  // namespace pinlane

#endif  // PINLANE_CORE_HPP
