// Between the structs of phasebake.h and those of phasebake.hpp.
#pragma once

#include <phasebake/phasebake.h>

#include <phasebake/phasebake.hpp>

namespace phasebake::detail {

/// A program's struct may be older and shorter than this library's, or newer and longer.
Options from_c(const phasebake_options* options);
Image from_c(const phasebake_image& image);
Outputs from_c(const phasebake_outputs& outputs);

inline Size from_c(phasebake_size size) {
    return {size.height, size.width};
}

inline phasebake_size to_c(Size size) {
    return {size.height, size.width};
}

phasebake_maps to_c(const Maps& maps);
phasebake_agreement to_c(const Agreement& verdict);

}  // namespace phasebake::detail
