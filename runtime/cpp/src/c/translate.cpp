#include "translate.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "../backends.hpp"
#include "../text.hpp"

namespace phasebake::detail {
namespace {

// Both headers list each enumeration in one order.
static_assert(int(ChannelOrder::FloatNchw) == PHASEBAKE_FLOAT_NCHW &&
              int(Yuv::Bt601Full) == PHASEBAKE_BT601_FULL && int(Memory::Device) == PHASEBAKE_DEVICE &&
              int(DataType::Float32) == PHASEBAKE_FLOAT32 && int(SelfCheck::Never) == PHASEBAKE_CHECK_NEVER &&
              int(LogLevel::Warning) == PHASEBAKE_LOG_WARNING);
static_assert(std::has_unique_object_representations_v<phasebake_options>, "the options may have no padding");

constexpr std::size_t kFirstOptions =
    offsetof(phasebake_options, reserved) + sizeof(phasebake_options::reserved);
constexpr std::size_t kLongestOptions = 4096;

template <class Enum>
Enum up_to(Enum last, std::int32_t value, const char* name) {
    if (value < 0 || value > int(last))
        throw InputError(text("This phasebake has no ", name, " ", value, "."));
    return Enum(value);
}

phasebake_options known_part(const phasebake_options& given) {
    const std::size_t length = given.struct_size;
    if (length < kFirstOptions || length > kLongestOptions) {
        throw InputError("Set the options' struct_size to their sizeof, as phasebake_default_options does.");
    }
    const auto* bytes = reinterpret_cast<const char*>(&given);
    const std::size_t known = std::min(length, offsetof(phasebake_options, reserved));
    if (std::any_of(bytes + known, bytes + length, [](char byte) { return byte != 0; })) {
        throw InputError("An option is set that is newer than this library. Upgrade phasebake.");
    }
    phasebake_options own{};
    std::memcpy(&own, bytes, known);
    return own;
}

Buffer from_c(const phasebake_buffer& buffer) {
    return {buffer.data, buffer.bytes, up_to(Memory::Device, buffer.memory, "memory")};
}

phasebake_map to_c(const std::optional<MapInfo>& map) {
    if (!map) return {};
    return {map->bytes(), int(map->type), map->channels, detail::to_c(map->size)};
}

}  // namespace

Options from_c(const phasebake_options* given) {
    const auto own = given ? known_part(*given) : phasebake_options{};
    Options options;
    if (own.backend) options.backend = backend_named(own.backend);
    if (own.precision) options.precision = own.precision;
    if (own.cache_dir) options.cache_dir = own.cache_dir;
    if (own.size.height || own.size.width) options.size = from_c(own.size);
    if (own.k) options.k = own.k;
    options.device = own.device;
    options.threads = own.threads;
    options.self_check = up_to(SelfCheck::Never, own.self_check, "self_check");
    options.build_engine = own.build_engine;
    options.allow_host_code = own.allow_host_code;
    options.native_grid = own.native_grid;
    return options;
}

Image from_c(const phasebake_image& image) {
    const auto& [first, chroma] = image.planes;
    return {static_cast<const std::uint8_t*>(first.data),
            from_c(image.size),
            up_to(ChannelOrder::FloatNchw, image.form, "form"),
            first.stride,
            up_to(Memory::Device, image.memory, "memory"),
            up_to(Yuv::Bt601Full, image.yuv, "yuv"),
            static_cast<const std::uint8_t*>(chroma.data),
            chroma.stride,
            first.bytes,
            chroma.bytes};
}

Outputs from_c(const phasebake_outputs& outputs) {
    return {from_c(outputs.labels), from_c(outputs.dense), from_c(outputs.variance)};
}

phasebake_maps to_c(const Maps& maps) {
    return {to_c(maps.labels), to_c(maps.dense), to_c(maps.variance), maps.cell_height, maps.cell_width};
}

phasebake_agreement to_c(const Agreement& verdict) {
    return {verdict.gate,
            verdict.relative_l2.value_or(NAN),
            verdict.largest_error.value_or(NAN),
            verdict.edge_shift.value_or(NAN),
            verdict.phase_loss.value_or(NAN),
            verdict.label_agreement.value_or(NAN)};
}

}  // namespace phasebake::detail
