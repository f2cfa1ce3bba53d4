// The subcommands of phasebake-run. Each returns its exit status.
#pragma once

#include <phasebake/phasebake.hpp>

namespace phasebake::run {

struct Arguments {
    std::filesystem::path bundle;
    Options options;
    bool json = false;

    std::vector<std::filesystem::path> images;
    std::filesystem::path out;
    bool npy = false;
    std::optional<int> bit_depth;

    std::optional<double> tolerance;

    int runs = 50;
    int warmup = 5;
    bool dense = false;
};

int predict(const Arguments& arguments);
int validate(const Arguments& arguments);
int bench(const Arguments& arguments);

/// Room for `images` results of one output, or none if it is absent or not wanted.
inline std::vector<char> room_for(const std::optional<MapInfo>& map, bool wanted, int images) {
    return std::vector<char>(map && wanted ? map->bytes() * std::size_t(images) : 0);
}

}  // namespace phasebake::run
