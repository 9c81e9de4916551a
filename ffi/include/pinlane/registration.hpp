// Page-locking the caller's own memory.
#ifndef PINLANE_REGISTRATION_HPP
#define PINLANE_REGISTRATION_HPP

#include "pinned.hpp"

namespace pinlane {

/// Keeps memory page-locked: read-only if the elements are const, as a mapped file's must be.
/// Destroying the last one on a range waits for the GPU, so the memory may be freed right after.
class registration {
  public:
    registration() noexcept = default;

    template <class T>
    registration(T *data, std::size_t count, const pinned_pool &pool = pinned_pool::global())
        : registration(pool.get(), data, detail::bytes_of<T>(count),
                       std::is_const_v<T> ? PINLANE_REGISTER_READ_ONLY : 0) {}

    /// Ends it now, and unlike the destructor reports a failure.
    void unregister() { check(pinlane_host_unregister(raw_.release())); }

    pinlane_registration *get() const noexcept { return raw_.get(); }

  private:
    template <class, class>
    friend class registered_vector;

    registration(pinlane_pinned_pool *pool, const void *data, std::size_t bytes,
                 std::uint32_t flags) {
        pinlane_registration *raw = nullptr;
        detail::check_alloc(pinlane_host_register_in(pool, data, bytes, flags, &raw));
        raw_.reset(raw);
    }

    detail::handle<pinlane_registration, pinlane_host_unregister> raw_;
};

/// A view that keeps an existing vector page-locked as it grows. While the view lives, change the
/// vector's capacity only through it.
template <class T, class Allocator = std::allocator<T>>
class registered_vector {
  public:
    explicit registered_vector(std::vector<T, Allocator> &vector,
                               const pinned_pool &pool = pinned_pool::global())
        : vector_(&vector), pool_(pool.get()) {
        pin();
    }

    /// Within the capacity this makes no driver call. Beyond it, the vector is unpinned before it
    /// moves and pinned again after; if that fails it keeps its elements, and the next call tries
    /// again.
    void reserve(std::size_t count) {
        if (count > vector_->capacity()) {
            registration_.unregister();
            vector_->reserve(count);
        }
        if (!registration_.get()) pin();
    }
    void resize(std::size_t count) {
        // Pinning is slow, so a vector that creeps up should not move each time.
        const std::size_t room = vector_->capacity();
        reserve(count > room && count < room + room / 2 ? room + room / 2 : count);
        vector_->resize(count);
    }

    T *data() const noexcept { return vector_->data(); }
    std::size_t size() const noexcept { return vector_->size(); }
    std::size_t size_bytes() const noexcept { return size() * sizeof(T); }
    bool empty() const noexcept { return vector_->empty(); }
    T *begin() const noexcept { return data(); }
    T *end() const noexcept { return data() + size(); }
    T &operator[](std::size_t index) const noexcept { return data()[index]; }

  private:
    void pin() { registration_ = registration(pool_, data(), vector_->capacity() * sizeof(T), 0); }

    std::vector<T, Allocator> *vector_;
    pinlane_pinned_pool *pool_;
    registration registration_;
};

}  // namespace pinlane

#endif  // PINLANE_REGISTRATION_HPP
