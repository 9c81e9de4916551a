// Pinned host memory: pools, buffers, containers and copies.
#ifndef PINLANE_PINNED_HPP
#define PINLANE_PINNED_HPP

#include <chrono>
#include <iterator>
#include <memory_resource>
#include <vector>

#include "cuda.hpp"

namespace pinlane {

/// A pool's settings, filled with the defaults.
struct pinned_config : pinlane_pinned_config {
    pinned_config() : pinlane_pinned_config(detail::initialised(pinlane_pinned_config_init)) {}
};

using pinned_stats = pinlane_pinned_stats;

/// One call's answer to a full pool.
struct at_limit {
    static at_limit fail() noexcept { return {PINLANE_AT_LIMIT_FAIL, 0}; }
    static at_limit pageable() noexcept { return {PINLANE_AT_LIMIT_PAGEABLE, 0}; }
    static at_limit wait(std::chrono::duration<double> timeout) noexcept {
        return {PINLANE_AT_LIMIT_WAIT, detail::timeout_ns(timeout)};
    }

    pinlane_at_limit choice;
    std::uint64_t timeout_ns;
};

/// Whether all of the range is pinned as one piece, whoever pinned it.
inline bool is_pinned(const void *data, std::size_t bytes = 1) {
    bool pinned = false;
    check(pinlane_host_is_pinned(data, bytes, &pinned));
    return pinned;
}

namespace detail {

/// A block is aligned to its size, up to this.
inline constexpr std::size_t most_pinned_alignment = std::size_t{2} << 20;

inline void *pinned_alloc(pinlane_pinned_pool *pool, std::size_t bytes) {
    void *raw = nullptr;
    check_alloc(pinlane_pinned_alloc(pool, bytes, &raw));
    return raw;
}

}  // namespace detail

/// Elements in pinned memory, with unknown contents at first. Destroying it is the plain free. A
/// buffer that has been freed or moved from is empty.
template <class T>
class pinned_buffer {
    static_assert(std::is_trivially_copyable_v<T>, "the card copies bytes");
    static_assert(alignof(T) <= detail::most_pinned_alignment);

  public:
    using value_type = T;

    pinned_buffer() noexcept = default;
    /// From the process-wide pool.
    explicit pinned_buffer(std::size_t count)
        : pinned_buffer(detail::pinned_alloc(nullptr, detail::bytes_of<T>(count)), count) {}

    pinned_buffer(pinned_buffer &&other) noexcept
        : data_(std::move(other.data_)), size_(std::exchange(other.size_, 0)) {}
    pinned_buffer &operator=(pinned_buffer &&other) noexcept {
        data_ = std::move(other.data_);
        size_ = std::exchange(other.size_, 0);
        return *this;
    }

    /// Frees it now, to be reused after all work submitted so far. Reports a failure.
    void free() { check(pinlane_pinned_free(release())); }
    /// Frees it now, to be reused after the work submitted to `stream` so far.
    void free_async(stream_ref stream) {
        check(pinlane_pinned_free_async(release(), stream.get()));
    }
    /// Frees it now, to be reused at once. The caller vouches that no GPU work uses it.
    void free_idle() { check(pinlane_pinned_free_idle(release())); }
    /// Makes any free also wait for the work submitted to `stream` so far.
    void mark_used(stream_ref stream) const {
        if (data_) check(pinlane_pinned_mark_used(data(), stream.get()));
    }
    /// Gives up the buffer, for one of the C interface's frees.
    [[nodiscard]] T *release() noexcept {
        size_ = 0;
        return data_.release();
    }

    /// False only for the memory that PINLANE_AT_LIMIT_PAGEABLE gives.
    bool is_pinned() const { return empty() || pinlane::is_pinned(data(), size_bytes()); }

    T *data() const noexcept { return data_.get(); }
    T *get() const noexcept { return data(); }
    std::size_t size() const noexcept { return size_; }
    std::size_t size_bytes() const noexcept { return size_ * sizeof(T); }
    bool empty() const noexcept { return size_ == 0; }
    T *begin() const noexcept { return data(); }
    T *end() const noexcept { return data() + size_; }
    T &operator[](std::size_t index) const noexcept { return data()[index]; }

  private:
    friend class pinned_pool;
    pinned_buffer(void *raw, std::size_t count) noexcept
        : data_(static_cast<T *>(raw)), size_(count) {}

    detail::handle<T, pinlane_pinned_free> data_;
    std::size_t size_ = 0;
};

/// A pool of pinned host memory. Destroying it leaves its buffers valid.
class pinned_pool {
  public:
    explicit pinned_pool(const pinlane_pinned_config &settings = pinned_config()) {
        pinlane_pinned_pool *raw = nullptr;
        check(pinlane_pinned_pool_create(&settings, &raw));
        raw_.reset(raw);
    }

    /// The process-wide pool, which a moved-from pool also stands for.
    static pinned_pool global() noexcept { return pinned_pool(nullptr); }

    /// A new pool that shares one limit with `other`.
    static pinned_pool sharing_limit_with(const pinned_pool &other,
                                          const pinlane_pinned_config &settings = pinned_config()) {
        pinlane_pinned_pool *raw = nullptr;
        check(pinlane_pinned_pool_create_sharing(other.get(), &settings, &raw));
        pinned_pool pool(nullptr);
        pool.raw_.reset(raw);
        return pool;
    }

    /// `count` elements with unknown contents.
    template <class T>
    pinned_buffer<T> alloc(std::size_t count) const {
        return {detail::pinned_alloc(get(), detail::bytes_of<T>(count)), count};
    }
    template <class T>
    pinned_buffer<T> alloc(std::size_t count, at_limit answer) const {
        void *raw = nullptr;
        detail::check_alloc(pinlane_pinned_alloc_with(get(), detail::bytes_of<T>(count),
                                                      answer.choice, answer.timeout_ns, &raw));
        return {raw, count};
    }

    /// Copies any host memory to the card, in stream order. On return the source may be changed.
    template <class T>
    void upload(T *device, const T *host, std::size_t count, stream_ref stream) const {
        check(pinlane_upload(get(), device, host, detail::bytes_of<T>(count), stream.get()));
    }
    /// Copies to any host memory, in stream order. On return the destination may be read.
    template <class T>
    void download(T *host, const T *device, std::size_t count, stream_ref stream) const {
        check(pinlane_download(get(), host, device, detail::bytes_of<T>(count), stream.get()));
    }
    /// These do not wait for pinned memory: it is the caller's again when the fence has passed.
    template <class T>
    fence upload_async(T *device, const T *host, std::size_t count, stream_ref stream) const {
        pinlane_fence *raw = nullptr;
        check(pinlane_upload_async(get(), device, host, detail::bytes_of<T>(count), stream.get(),
                                   &raw));
        return fence(raw);
    }
    template <class T>
    fence download_async(T *host, const T *device, std::size_t count, stream_ref stream) const {
        pinlane_fence *raw = nullptr;
        check(pinlane_download_async(get(), host, device, detail::bytes_of<T>(count), stream.get(),
                                     &raw));
        return fence(raw);
    }

    pinned_config config() const {
        pinned_config settings;
        check(pinlane_pinned_get_config(get(), &settings));
        return settings;
    }
    void configure(const pinlane_pinned_config &settings) const {
        check(pinlane_pinned_configure(get(), &settings));
    }
    /// Pins `count` buffers of `bytes` ahead of time.
    void prewarm(std::size_t bytes, std::size_t count) const {
        check(pinlane_pinned_prewarm(get(), bytes, count));
    }
    /// See pinlane_pinned_trim.
    void trim(std::size_t keep_bytes = 0) const { check(pinlane_pinned_trim(get(), keep_bytes)); }

    pinned_stats stats() const {
        pinned_stats figures = detail::initialised(pinlane_pinned_stats_init);
        check(pinlane_pinned_get_stats(get(), &figures));
        return figures;
    }
    std::string report(pinlane_format format = PINLANE_FORMAT_TEXT) const {
        return detail::text_of([&](char *buffer, std::size_t capacity, std::size_t *length) {
            return pinlane_pinned_report(get(), format, buffer, capacity, length);
        });
    }

    pinlane_pinned_pool *get() const noexcept { return raw_.get(); }

  private:
    explicit pinned_pool(std::nullptr_t) noexcept {}

    detail::handle<pinlane_pinned_pool, pinlane_pinned_pool_destroy> raw_;
};

/// The same copies through the process-wide pool.
template <class T>
void upload(T *device, const T *host, std::size_t count, stream_ref stream) {
    pinned_pool::global().upload(device, host, count, stream);
}
template <class T>
void download(T *host, const T *device, std::size_t count, stream_ref stream) {
    pinned_pool::global().download(host, device, count, stream);
}
template <class T>
fence upload_async(T *device, const T *host, std::size_t count, stream_ref stream) {
    return pinned_pool::global().upload_async(device, host, count, stream);
}
template <class T>
fence download_async(T *host, const T *device, std::size_t count, stream_ref stream) {
    return pinned_pool::global().download_async(host, device, count, stream);
}

namespace detail {

/// Stands for an element that is not to be written.
template <class T>
struct unwritten {
    operator T() const { return T(); }
};

/// A range of those, for vector::insert.
template <class T>
struct unwritten_iterator {
    using iterator_category = std::forward_iterator_tag;
    using value_type = unwritten<T>;
    using difference_type = std::ptrdiff_t;
    using pointer = const value_type *;
    using reference = value_type;

    reference operator*() const noexcept { return {}; }
    unwritten_iterator &operator++() noexcept { return ++index, *this; }
    unwritten_iterator operator++(int) noexcept { return {index++}; }
    bool operator==(unwritten_iterator other) const noexcept { return index == other.index; }
    bool operator!=(unwritten_iterator other) const noexcept { return index != other.index; }

    std::size_t index = 0;
};

}  // namespace detail

/// For the standard containers. It deallocates with the plain free, which needs no pool, so a pool
/// has to outlive only the calls that allocate.
template <class T>
class pinned_allocator {
  public:
    using value_type = T;
    using is_always_equal = std::true_type;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    /// For the process-wide pool.
    pinned_allocator() noexcept = default;
    pinned_allocator(const pinned_pool &pool) noexcept : pool_(pool.get()) {}
    template <class U>
    pinned_allocator(const pinned_allocator<U> &other) noexcept : pool_(other.pool()) {}

    T *allocate(std::size_t count) {
        static_assert(alignof(T) <= detail::most_pinned_alignment);
        return static_cast<T *>(detail::pinned_alloc(pool_, detail::bytes_of<T>(count)));
    }
    void deallocate(T *data, std::size_t) noexcept { static_cast<void>(pinlane_pinned_free(data)); }

    template <class U>
    void construct(U *place, detail::unwritten<U>) {
        ::new (static_cast<void *>(place)) U;
    }

    pinlane_pinned_pool *pool() const noexcept { return pool_; }

    template <class U>
    bool operator==(const pinned_allocator<U> &) const noexcept {
        return true;
    }
    template <class U>
    bool operator!=(const pinned_allocator<U> &) const noexcept {
        return false;
    }

  private:
    pinlane_pinned_pool *pool_ = nullptr;
};

template <class T>
using pinned_vector = std::vector<T, pinned_allocator<T>>;

/// `vector.resize(count)` that leaves new elements unwritten, for a copy or a read to fill.
template <class T>
void resize_for_overwrite(pinned_vector<T> &vector, std::size_t count) {
    using iterator = detail::unwritten_iterator<T>;
    if (count <= vector.size()) return vector.resize(count);
    vector.insert(vector.end(), iterator{vector.size()}, iterator{count});
}

/// For std::pmr containers. It deallocates with the plain free.
class pinned_memory_resource final : public std::pmr::memory_resource {
  public:
    /// For the process-wide pool.
    pinned_memory_resource() noexcept = default;
    explicit pinned_memory_resource(const pinned_pool &pool) noexcept : pool_(pool.get()) {}

  private:
    void *do_allocate(std::size_t bytes, std::size_t alignment) override {
        if (alignment > detail::most_pinned_alignment) {
            const std::string message = "pinned memory cannot be aligned to " +
                                        std::to_string(alignment) + " bytes, only to 2 MiB";
            detail::fail(PINLANE_ERROR_OUT_OF_MEMORY, message.c_str());
        }
        return detail::pinned_alloc(pool_, bytes < alignment ? alignment : bytes);
    }
    void do_deallocate(void *data, std::size_t, std::size_t) override {
        static_cast<void>(pinlane_pinned_free(data));
    }
    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override {
        return this == &other;
    }

    pinlane_pinned_pool *pool_ = nullptr;
};

}  // namespace pinlane

#endif  // PINLANE_PINNED_HPP
