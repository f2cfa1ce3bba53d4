#include "files.hpp"

#include <openssl/evp.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <memory>

#include "text.hpp"

namespace phasebake::detail {
namespace {

class Sha256 {
public:
    Sha256() { check(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr)); }

    void add(std::string_view bytes) { check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size())); }

    std::string hex() {
        unsigned char digest[32];
        check(EVP_DigestFinal_ex(context_.get(), digest, nullptr));
        const char* digits = "0123456789abcdef";
        std::string spelled;
        for (const auto byte : digest) spelled += {digits[byte >> 4], digits[byte & 15]};
        return spelled;
    }

private:
    static void check(bool succeeded) {
        if (!succeeded) throw Error("OpenSSL could not compute a SHA-256.");
    }

    std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

template <class Consumer>
void read_blocks(const fs::path& path, Consumer consume) {
    std::string block(1 << 20, '\0');
    std::ifstream file(path, std::ios::binary);
    while (file) {
        file.read(block.data(), std::streamsize(block.size()));
        consume(std::string_view(block.data(), std::size_t(file.gcount())));
    }
    if (!file.eof()) throw InputError(text("Cannot read ", path, ": ", std::strerror(errno), "."));
}

}  // namespace

std::string read_file(const fs::path& path) {
    std::string content;
    std::error_code unknown_length;
    // Growing step by step would hold a large plan twice, in memory that a Jetson shares with its GPU.
    if (const auto length = fs::file_size(path, unknown_length); !unknown_length) content.reserve(length);
    read_blocks(path, [&](std::string_view block) { content += block; });
    return content;
}

std::string sha256(std::string_view bytes) {
    Sha256 digest;
    digest.add(bytes);
    return digest.hex();
}

std::string file_sha256(const fs::path& path) {
    Sha256 digest;
    read_blocks(path, [&](std::string_view block) { digest.add(block); });
    return digest.hex();
}

std::optional<fs::path> user_cache() {
    if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache && *cache)
        return fs::path(cache) / "phasebake";
    if (const char* home = std::getenv("HOME"); home && *home) return fs::path(home) / ".cache/phasebake";
    return std::nullopt;
}

}  // namespace phasebake::detail
