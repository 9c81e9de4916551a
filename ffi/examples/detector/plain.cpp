// Plain CUDA. Each engine allocates once, uses its own stream, and frees what it took.
#include <atomic>

#include "approaches.hpp"
#include "unpooled.hpp"

namespace {

class Plain : public Approach {
  public:
    explicit Plain(const Geometry &geometry) : geometry_(geometry) {}

    std::unique_ptr<Engine> build_engine(const Worker &worker) override {
        const std::size_t pixels = geometry_.pixels();
        return std::make_unique<UnpooledEngine>(worker, pixels, pin(pixels * sizeof(std::uint16_t)),
                                                pin(sizeof(Sums)), upload_tables(worker));
    }

    PinCalls pin_calls() const override { return pinner_.calls(); }
    std::size_t table_bytes() const override { return copies_ * geometry_.table_bytes(); }

  private:
    PinnedBuffer pin(std::size_t bytes) {
        return {pinner_.pin(bytes), [this](void *memory) { pinner_.unpin(memory); }};
    }

    std::shared_ptr<const DeviceTables> upload_tables(const Worker &worker) {
        const auto *tables = new DeviceTables(geometry_, worker.stream);
        ++copies_;
        return {tables, [this](const DeviceTables *unused) {
                    delete unused;
                    --copies_;
                }};
    }

    const Geometry &geometry_;
    Pinner pinner_;
    std::atomic<std::size_t> copies_{0};
};

}  // namespace

std::unique_ptr<Approach> plain_cuda(const Geometry &geometry) {
    return std::make_unique<Plain>(geometry);
}
