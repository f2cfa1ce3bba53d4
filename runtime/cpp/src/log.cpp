#include "log.hpp"

#include <cstdio>
#include <mutex>

namespace phasebake {
namespace {

struct Sink {
    std::recursive_mutex turn;  // a callback may call the library, which may log
    std::shared_ptr<const LogCallback> callback;
};

Sink& sink() {
    static auto* own = new Sink;  // never freed: it must outlive a predictor that is itself static
    return *own;
}

}  // namespace

void set_log_callback(LogCallback callback) {
    const std::lock_guard turn(sink().turn);
    sink().callback = callback ? std::make_shared<const LogCallback>(std::move(callback)) : nullptr;
}

void detail::log(LogLevel level, const std::string& message) noexcept try {
    const std::lock_guard turn(sink().turn);
    if (const auto callback = sink().callback) return (*callback)(level, message.c_str());
    if (level == LogLevel::Warning) std::fprintf(stderr, "phasebake: %s\n", message.c_str());
} catch (...) {  // TensorRT logs from where nothing may be thrown
}

}  // namespace phasebake
