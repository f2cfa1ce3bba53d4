// The subcommands of phasebake-run. Each returns its exit status.
#pragma once

#include "../src/request.hpp"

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
    std::optional<Size> frame;
    std::optional<ChannelOrder> input;
    Yuv yuv = Yuv::None;
};

int predict(const Arguments& arguments);
int validate(const Arguments& arguments);
int bench(const Arguments& arguments);

inline constexpr std::size_t kMostDenseBytes = std::size_t(1) << 31;

inline void check_dense_size(const Maps& maps, const std::string& image) {
    if (detail::bytes_of(maps.dense) <= kMostDenseBytes) return;
    throw InputError(
        "The dense map of " + image +
        " would take over 2 GiB. Ask for labels alone, scale the image "
        "down, keep to the graph's grid (--native-grid), or export with a larger --output-stride.");
}

}  // namespace phasebake::run
