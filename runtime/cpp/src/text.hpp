// Building messages.
#pragma once

#include <filesystem>
#include <locale>
#include <phasebake/phasebake.hpp>
#include <sstream>
#include <string>

namespace phasebake::detail {

template <class T>
void append(std::ostream& stream, const T& part) {
    stream << part;
}

inline void append(std::ostream& stream, const std::filesystem::path& path) {
    stream << path.string();
}

inline void append(std::ostream& stream, Size size) {
    stream << size.height << 'x' << size.width;
}

template <class... Parts>
std::string text(const Parts&... parts) {
    std::ostringstream stream;
    stream.imbue(std::locale::classic());  // the host program's locale must not put commas in "sm120"
    stream.precision(3);
    (append(stream, parts), ...);
    return stream.str();
}

template <class Range>
std::string join(const Range& parts, const char* separator = ", ") {
    std::string joined;
    const char* before = "";
    for (const auto& part : parts) {
        joined += text(before, part);
        before = separator;
    }
    return joined;
}

}  // namespace phasebake::detail
