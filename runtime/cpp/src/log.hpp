// All that the library has to say, apart from its errors.
#pragma once

#include <phasebake/phasebake.hpp>

namespace phasebake::detail {

/// To the callback. With none, a warning goes to stderr.
void log(LogLevel level, const std::string& message) noexcept;

}  // namespace phasebake::detail
