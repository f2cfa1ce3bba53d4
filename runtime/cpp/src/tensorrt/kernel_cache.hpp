// TensorRT-RTX compiles an engine's kernels when it starts, unless it is handed those of an earlier start.
#pragma once

#include "../compiled_cache.hpp"
#include "library.hpp"

namespace phasebake::detail {

#ifdef TRT_MAJOR_RTX

/// It must outlive the context that it makes.
class KernelCache {
public:
    KernelCache(nvinfer1::ICudaEngine& engine, std::optional<fs::path> root, const std::string& identity)
        : engine_(engine),
          root_(std::move(root)),
          key_(sha256(identity).substr(0, 32)),
          config_(created(engine.createRuntimeConfig(), "configure its runtime")),
          cache_(created(config_->createRuntimeCache(), "make a kernel cache")) {
        if (const auto stored = root_ ? find_compiled(*root_ / "rtx", key_) : std::nullopt) {
            const auto content = read_file(*stored);
            was_read_ = cache_->deserialize(content.data(), content.size());
        }
        config_->setRuntimeCache(*cache_);
    }

    nvinfer1::IExecutionContext* create_context() { return engine_.createExecutionContext(config_.get()); }

    /// After the first run, which may compile more.
    void store() const {
        if (was_read_ || !root_) return;
        if (const std::unique_ptr<nvinfer1::IHostMemory> content{cache_->serialize()}) {
            store_compiled(*root_ / "rtx", key_, {static_cast<const char*>(content->data()), content->size()});
        }
    }

private:
    nvinfer1::ICudaEngine& engine_;
    std::optional<fs::path> root_;
    std::string key_;
    std::unique_ptr<nvinfer1::IRuntimeConfig> config_;
    std::unique_ptr<nvinfer1::IRuntimeCache> cache_;
    bool was_read_ = false;
};

#else

/// A standard plan holds its kernels already.
class KernelCache {
public:
    KernelCache(nvinfer1::ICudaEngine& engine, const std::optional<fs::path>&, const std::string&)
        : engine_(engine) {}

    nvinfer1::IExecutionContext* create_context() { return engine_.createExecutionContext(); }
    void store() const {}

private:
    nvinfer1::ICudaEngine& engine_;
};

#endif

}  // namespace phasebake::detail
