// Open a bundle, and check its files.
#include <set>

#include "manifest.hpp"
#include "text.hpp"

namespace phasebake {
namespace detail {
namespace {

void check_present(const Manifest& manifest, const std::string& name) {
    const auto path = manifest.root / name;
    const auto inside = fs::weakly_canonical(path).lexically_relative(manifest.root);
    if (name.find('\0') != std::string::npos || fs::path(name).is_absolute() || inside.empty() ||
        *inside.begin() == "..") {
        throw BundleError(text("The manifest names '", name.c_str(), "', which is outside the bundle ",
                               manifest.root, "."));
    }
    const auto entry = manifest.files.find(name);
    if (entry == manifest.files.end()) {
        throw BundleError(text("The manifest is damaged: it has no checksum for ", name, ". ", kRemedy));
    }
    if (!fs::is_regular_file(path)) {
        throw BundleError(text("The bundle is incomplete: ", path, " is missing. ", kRemedy));
    }
    if (const auto length = fs::file_size(path); length != entry->second.bytes) {
        throw BundleError(
            text(path, " is damaged: it has ", length, " bytes, not ", entry->second.bytes, ". ", kRemedy));
    }
}

Manifest open_bundle(const fs::path& folder) try {
    auto manifest = read_manifest(fs::weakly_canonical(fs::absolute(folder)));
    std::set<std::string> names;
    for (const auto& file : manifest.files) names.insert(file.first);
    for (const auto& graph : manifest.graphs) {
        names.insert({graph.path, graph.reference_input, graph.reference});
        names.insert(graph.weights.begin(), graph.weights.end());
    }
    for (const auto& name : names) check_present(manifest, name);
    return manifest;
} catch (const fs::filesystem_error& error) {
    throw BundleError(text("Cannot open the bundle '", folder, "': ", error.code().message(), "."));
}

}  // namespace

}  // namespace detail

Bundle::Bundle(const std::filesystem::path& folder)
    : manifest_(std::make_shared<detail::Manifest>(detail::open_bundle(folder))) {}

std::vector<int> Bundle::ks() const {
    return manifest_->ks();
}

std::vector<Size> Bundle::sizes() const {
    return manifest_->sizes();
}

const std::string& Bundle::task() const {
    return manifest_->task;
}

const std::vector<std::string>& Bundle::class_names() const {
    return manifest_->class_names;
}

std::optional<int> Bundle::bit_depth() const {
    return manifest_->bit_depth;
}

void Bundle::verify() const {
    for (const auto& file : manifest_->files) manifest_->file(file.first);
}

}  // namespace phasebake
