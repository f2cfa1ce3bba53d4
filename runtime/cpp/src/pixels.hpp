// The forms of an image's bytes, as in runtime/base/pixels.py.
#pragma once

#include <array>

#include "text.hpp"

namespace phasebake::detail {

struct OrderRecord {
    ChannelOrder id;
    const char* name;
    int pixel_bytes;       ///< In the first plane.
    Size multiples{1, 1};  ///< Of a frame's sides, since neighbours share their chroma.

    bool is_yuv() const { return multiples.width > 1; }
};

inline constexpr OrderRecord kOrders[] = {
    {ChannelOrder::Rgb, "rgb", 3},           {ChannelOrder::Bgr, "bgr", 3},
    {ChannelOrder::Rgba, "rgba", 4},         {ChannelOrder::Bgra, "bgra", 4},
    {ChannelOrder::Grey, "grey", 1},         {ChannelOrder::Nv12, "nv12", 1, {2, 2}},
    {ChannelOrder::Yuyv, "yuyv", 2, {1, 2}},
};

struct YuvRecord {
    Yuv id;
    const char* name;
};

inline constexpr YuvRecord kYuvCodings[] = {{Yuv::Bt709, "bt709"},
                                            {Yuv::Bt601, "bt601"},
                                            {Yuv::Bt709Full, "bt709-full"},
                                            {Yuv::Bt601Full, "bt601-full"}};

inline const OrderRecord& record_of(ChannelOrder order) {
    for (const auto& record : kOrders) {
        if (record.id == order) return record;
    }
    throw InputError("That is not one of this library's channel orders.");
}

/// As "bgr" or "nv12 (bt709)".
inline std::string form_text(ChannelOrder order, Yuv yuv) {
    const auto& form = record_of(order);
    for (const auto& coding : kYuvCodings) {
        if (coding.id == yuv) return text(form.name, " (", coding.name, ")");
    }
    return text(form.name, form.is_yuv() ? " (its yuv is not set)" : "");
}

struct Plane {
    const std::uint8_t* start;
    std::size_t rows, row_bytes, stride;

    const std::uint8_t* row(std::size_t y) const { return start + y * stride; }
    /// With no gaps between its rows, as a graph takes it.
    std::size_t bytes() const { return rows * row_bytes; }
};

/// Only NV12's second plane has any rows.
inline std::array<Plane, 2> planes_of(const Image& image) {
    const auto rows = std::size_t(image.size.height);
    const auto length = std::size_t(image.size.width) * record_of(image.order).pixel_bytes;
    const Plane first{image.pixels, rows, length, image.row_stride ? image.row_stride : length};
    if (image.order != ChannelOrder::Nv12) return {first, Plane{}};
    return {first, Plane{image.chroma ? image.chroma : first.row(rows), rows / 2, length,
                         image.chroma_stride ? image.chroma_stride : first.stride}};
}

/// A graph's own input, with no gaps.
inline Image input_at(const std::uint8_t* pixels, const GraphInfo& graph) {
    return {pixels, graph.input_size, graph.order, 0, Memory::Host, graph.yuv};
}

/// The bytes of one.
inline std::size_t input_bytes(const GraphInfo& graph) {
    const auto first =
        std::size_t(graph.input_size.height) * graph.input_size.width * record_of(graph.order).pixel_bytes;
    return graph.order == ChannelOrder::Nv12 ? first / 2 * 3 : first;
}

}  // namespace phasebake::detail
