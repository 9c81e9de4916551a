// Seeded sequences of takes and frees, made ahead so that every contender meets the same ones.
#pragma once

#include <vector>

#include "allocator.hpp"

/// Takes a buffer into a place or, if `bytes` is 0, frees the one that is there.
struct Move {
    unsigned place;
    unsigned bytes;
};

struct Script {
    std::size_t places = 0;
    std::vector<Move> opening;
    /// As many takes as frees, and it can follow itself.
    std::vector<Move> loop;
};

/// Replaces a random one of `live` buffers of 256 B to 64 MiB, most of them small.
Script mixed_sizes(std::size_t live, unsigned seed);

/// Replaces a random one of `live` buffers of 4 KiB.
Script many_live(std::size_t live);

/// The pattern of RMM's benchmark: uniform sizes, 73% takes, a random victim, and then all freed.
Script random_allocations();

/// Plays a script on one stream, and frees what is left when it is destroyed.
class Player {
  public:
    /// Plays the opening, and the loop once to warm the allocator.
    Player(Script script, Allocator &allocator, CUstream stream);
    Player(const Player &) = delete;
    Player &operator=(const Player &) = delete;
    ~Player();

    /// A round is two moves: on average, a take and a free.
    int play(int rounds);

  private:
    void make(Move move);

    Script script_;
    Allocator &allocator_;
    CUstream stream_;
    std::vector<Buffer> buffers_;
    std::size_t next_ = 0;
};
