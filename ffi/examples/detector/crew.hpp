// The worker threads. They last as long as the program; their engines last one step.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "gpu.hpp"

struct Worker {
    std::size_t index;
    std::size_t card;
    CUstream stream;
};

class Crew {
  public:
    /// Spreads `size` workers round-robin over the cards, each with a stream of its own.
    explicit Crew(std::size_t size);
    ~Crew();

    /// Runs `task` on every worker's thread, waits for them all, and rethrows the first failure.
    void run(std::function<void(const Worker &)> task);

    /// Gives each worker one stretch of [0, count).
    template <class Task>
    void share_out(std::size_t count, Task task) {
        const auto boundary = [&](std::size_t index) { return count * index / workers_.size(); };
        run([&](const Worker &worker) {
            task(boundary(worker.index), boundary(worker.index + 1));
        });
    }

    const std::vector<Worker> &workers() const { return workers_; }
    const std::deque<Card> &cards() const { return cards_; }

  private:
    void serve(const Worker &worker);

    std::deque<Card> cards_;
    std::vector<Worker> workers_;
    std::vector<std::thread> threads_;

    std::mutex mutex_;
    std::condition_variable started_, finished_;
    std::function<void(const Worker &)> task_;  // Empty when it is time to go.
    std::size_t round_ = 0, busy_ = 0;
    std::exception_ptr failure_;
};
