// What a codebase writes for itself once the plain run hurts.
#include <map>

#include "approaches.hpp"
#include "unpooled.hpp"

namespace {

class ByHand : public Approach {
  public:
    ByHand(const Crew &crew, const Geometry &geometry)
        : geometry_(geometry), cards_(crew.cards().size()) {}

    std::unique_ptr<Engine> build_engine(const Worker &worker) override {
        const std::size_t pixels = geometry_.pixels();
        return std::make_unique<UnpooledEngine>(worker, pixels,
                                                take(pixels * sizeof(std::uint16_t)),
                                                take(sizeof(Sums)), shared_tables(worker));
    }

    void finish() override {
        for (const auto &[size, block] : idle_) pinner_.unpin(block);
        idle_.clear();
    }

    PinCalls pin_calls() const override { return pinner_.calls(); }

    std::size_t table_bytes() const override {
        std::size_t bytes = 0;
        for (const CardTables &card : cards_) bytes += card.tables ? geometry_.table_bytes() : 0;
        return bytes;
    }

  private:
    struct CardTables {
        std::mutex mutex;
        std::uint64_t version = 0;
        std::shared_ptr<const DeviceTables> tables;
    };

    PinnedBuffer take(std::size_t bytes) {
        std::size_t size = 1;
        while (size < bytes) size *= 2;
        std::unique_lock lock(pool_mutex_);
        const auto idle = idle_.extract(size);
        lock.unlock();
        return {idle ? idle.mapped() : pinner_.pin(size), [this, size](void *block) {
                    const std::lock_guard relock(pool_mutex_);
                    idle_.emplace(size, block);
                }};
    }

    std::shared_ptr<const DeviceTables> shared_tables(const Worker &worker) {
        CardTables &card = cards_[worker.card];
        const std::lock_guard lock(card.mutex);
        if (card.version != geometry_.version) {
            card.tables.reset();
            card.tables = std::make_shared<DeviceTables>(geometry_, worker.stream);
            card.version = geometry_.version;
        }
        return card.tables;
    }

    const Geometry &geometry_;
    Pinner pinner_;
    std::mutex pool_mutex_;
    std::multimap<std::size_t, void *> idle_;
    std::vector<CardTables> cards_;
};

}  // namespace

std::unique_ptr<Approach> by_hand(const Crew &crew, const Geometry &geometry) {
    return std::make_unique<ByHand>(crew, geometry);
}
