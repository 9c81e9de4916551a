// What pinlane and its peers look like to the workloads.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "gpu.hpp"

struct Buffer {
    void *data = nullptr;
    std::size_t bytes = 0;
    void *token = nullptr;  // Whatever else its allocator needs to free it.
};

/// Any thread may call it. The card is idle when it is destroyed, and it gives all memory back.
class Allocator {
  public:
    virtual ~Allocator() = default;
    virtual Buffer alloc(std::size_t bytes, CUstream stream) = 0;
    virtual void free(const Buffer &buffer, CUstream stream) = 0;
    virtual void alloc_and_free(std::size_t bytes, CUstream stream, int times) = 0;

    /// Announces a stream before its first use.
    virtual void expect(CUstream) {}
    /// Gives idle memory back.
    virtual void trim(CUstream) {}
    /// The most memory that it has held, by its own count; 0 if it keeps none.
    virtual std::size_t peak_bytes() { return 0; }
};

/// Gives a final class a loop with no virtual calls, which would show in the fastest rows.
template <class Self>
class DirectAllocator : public Allocator {
  public:
    void alloc_and_free(std::size_t bytes, CUstream stream, int times) final {
        Self &self = static_cast<Self &>(*this);
        for (int done = 0; done < times; ++done) {
            const Buffer buffer = self.alloc(bytes, stream);
            // Or the compiler could drop a malloc together with its free.
            asm volatile("" : : "r"(buffer.data) : "memory");
            self.free(buffer, stream);
        }
    }
};

/// When freed memory may be handed out again. results.py says each in words.
enum class Guarantee { pageable, idle, fenced, own_stream, stream_ordered };

struct Contender {
    std::string name;
    Guarantee guarantee;
    /// Each measurement gets a new allocator, so that the footprint is its own.
    std::function<std::unique_ptr<Allocator>()> make;

    bool is_on_device() const {
        return guarantee == Guarantee::own_stream || guarantee == Guarantee::stream_ordered;
    }
};

template <class Kind, class... Arguments>
Contender contender(std::string name, Guarantee guarantee, Arguments... arguments) {
    return {std::move(name), guarantee, [=] { return std::make_unique<Kind>(arguments...); }};
}
