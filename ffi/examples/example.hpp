// What the examples share: checks that throw, and a main that reports them.
#ifndef PINLANE_EXAMPLE_HPP
#define PINLANE_EXAMPLE_HPP

#include <cuda_runtime.h>

#include <cstdio>
#include <initializer_list>
#include <stdexcept>
#include <string>

namespace example {

inline void require(bool condition, const char *otherwise) {
    if (!condition) throw std::runtime_error(otherwise);
}

inline void check(cudaError_t status, int line = __builtin_LINE()) {
    if (status == cudaSuccess) return;
    throw std::runtime_error("line " + std::to_string(line) + ": " + cudaGetErrorString(status));
}

class Stream {
  public:
    Stream() { check(cudaStreamCreateWithFlags(&raw_, cudaStreamNonBlocking)); }
    Stream(const Stream &) = delete;
    ~Stream() { cudaStreamDestroy(raw_); }

    cudaStream_t get() const { return raw_; }

  private:
    cudaStream_t raw_ = nullptr;
};

struct Part {
    const char *shows;
    void (*run)();
};

/// Runs every part, also after one has failed, and gives the exit code.
inline int run(std::initializer_list<Part> parts) {
    int failed = 0;
    for (const Part &part : parts) {
        try {
            part.run();
            std::printf("ok      %s\n", part.shows);
        } catch (const std::exception &error) {
            std::printf("FAILED  %s: %s\n", part.shows, error.what());
            ++failed;
        }
        std::fflush(stdout);
    }
    return failed == 0 ? 0 : 1;
}

}  // namespace example

#endif  // PINLANE_EXAMPLE_HPP
