#include "crew.hpp"

#include <utility>

Crew::Crew(std::size_t size) {
    int count = 0;
    check(cuInit(0), "to start");
    check(cuDeviceGetCount(&count), "to count the cards");
    for (int ordinal = 0; ordinal < count && cards_.size() < size; ++ordinal) {
        cards_.emplace_back(ordinal);
    }
    for (std::size_t index = 0; index < size; ++index) {
        Worker worker{index, index % cards_.size(), nullptr};
        cards_[worker.card].make_current();
        check(cuStreamCreate(&worker.stream, CU_STREAM_NON_BLOCKING), "to create a stream");
        workers_.push_back(worker);
    }
    for (const Worker &worker : workers_) threads_.emplace_back([&] { serve(worker); });
}

Crew::~Crew() {
    {
        const std::lock_guard lock(mutex_);
        task_ = nullptr;
        ++round_;
    }
    started_.notify_all();
    for (std::thread &thread : threads_) thread.join();
    for (const Worker &worker : workers_) cuStreamDestroy(worker.stream);
}

void Crew::run(std::function<void(const Worker &)> task) {
    std::unique_lock lock(mutex_);
    task_ = std::move(task);
    busy_ = workers_.size();
    ++round_;
    started_.notify_all();
    finished_.wait(lock, [&] { return busy_ == 0; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Crew::serve(const Worker &worker) {
    for (std::size_t round = 1;; ++round) {
        std::unique_lock lock(mutex_);
        started_.wait(lock, [&] { return round_ == round; });
        if (!task_) return;
        lock.unlock();

        std::exception_ptr failure;
        try {
            cards_[worker.card].make_current();
            task_(worker);
        } catch (...) {
            failure = std::current_exception();
        }

        lock.lock();
        if (!failure_) failure_ = failure;
        if (--busy_ == 0) finished_.notify_one();
    }
}
