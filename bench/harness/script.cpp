#include "script.hpp"

#include <cmath>
#include <random>

#include "suite.hpp"

namespace {

using Random = std::mt19937;

template <class DrawSize>
Script replacing(std::size_t live, unsigned seed, DrawSize draw_size) {
    Random random(seed);
    Script script{live, {}, {}};
    for (unsigned place = 0; place < live; ++place) {
        script.opening.push_back({place, draw_size(random)});
    }
    for (std::size_t round = 0; round < 4 * live; ++round) {
        const unsigned victim = random() % live;
        script.loop.push_back({victim, 0});
        script.loop.push_back({victim, draw_size(random)});
    }
    return script;
}

}  // namespace

Script mixed_sizes(std::size_t live, unsigned seed) {
    const double doublings = std::log2(scaled(64 * MiB) / 256);
    return replacing(live, seed, [&](Random &random) {
        const double uniform = random() / static_cast<double>(Random::max());
        return static_cast<unsigned>(256 * std::exp2(doublings * std::pow(uniform, 3)));
    });
}

Script many_live(std::size_t live) {
    return replacing(live, 1, [](Random &) { return static_cast<unsigned>(4 * KiB); });
}

Script random_allocations() {
    constexpr unsigned takes = 1000;
    Random random(1);
    Script script{takes, {}, {}};
    std::vector<unsigned> live;
    for (unsigned taken = 0; taken < takes || !live.empty();) {
        if (taken < takes && (live.empty() || random() % 100 < 73)) {
            script.loop.push_back({taken, static_cast<unsigned>(1 + random() % scaled(4 * MiB))});
            live.push_back(taken++);
        } else {
            std::swap(live[random() % live.size()], live.back());
            script.loop.push_back({live.back(), 0});
            live.pop_back();
        }
    }
    return script;
}

Player::Player(Script script, Allocator &allocator, CUstream stream)
    : script_(std::move(script)), allocator_(allocator), stream_(stream), buffers_(script_.places) {
    for (const Move move : script_.opening) make(move);
    for (const Move move : script_.loop) make(move);
}

Player::~Player() {
    for (const Buffer &buffer : buffers_) {
        if (buffer.data) allocator_.free(buffer, stream_);
    }
}

int Player::play(int rounds) {
    for (int moves = 0; moves < 2 * rounds; ++moves) {
        make(script_.loop[next_]);
        if (++next_ == script_.loop.size()) next_ = 0;
    }
    return rounds;
}

void Player::make(Move move) {
    Buffer &buffer = buffers_[move.place];
    if (move.bytes != 0) {
        buffer = allocator_.alloc(move.bytes, stream_);
    } else {
        allocator_.free(buffer, stream_);
        buffer.data = nullptr;
    }
}
