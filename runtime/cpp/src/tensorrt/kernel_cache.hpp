// TensorRT-RTX compiles an engine's kernels when it starts, unless it is handed those of an earlier start.
#pragma once

#include "../compiled_cache.hpp"
#include "library.hpp"

namespace phasebake::detail {

#ifdef TRT_MAJOR_RTX

/// It must outlive the contexts that it makes.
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
            if (cache_->deserialize(content.data(), content.size())) stored_bytes_ = content.size();
        }
        config_->setRuntimeCache(*cache_);
        // RTX otherwise starts a new shape on slower kernels, and the CUDA graph would keep those.
        config_->setDynamicShapesKernelSpecializationStrategy(
            nvinfer1::DynamicShapesKernelSpecializationStrategy::kEAGER);
    }

    nvinfer1::IExecutionContext* create_context(nvinfer1::ExecutionContextAllocationStrategy allocation) {
        config_->setExecutionContextAllocationStrategy(allocation);
        return engine_.createExecutionContext(config_.get());
    }

    /// After a context's first run, which may compile more.
    void store() {
        const std::unique_ptr<nvinfer1::IHostMemory> content{root_ ? cache_->serialize() : nullptr};
        if (!content || content->size() <= stored_bytes_) return;
        store_compiled(*root_ / "rtx", key_, {static_cast<const char*>(content->data()), content->size()});
        stored_bytes_ = content->size();
    }

private:
    nvinfer1::ICudaEngine& engine_;
    std::optional<fs::path> root_;
    std::string key_;
    std::unique_ptr<nvinfer1::IRuntimeConfig> config_;
    std::unique_ptr<nvinfer1::IRuntimeCache> cache_;
    std::size_t stored_bytes_ = 0;
};

#else

/// A standard plan holds its kernels already.
class KernelCache {
public:
    KernelCache(nvinfer1::ICudaEngine& engine, const std::optional<fs::path>&, const std::string&)
        : engine_(engine) {}

    nvinfer1::IExecutionContext* create_context(nvinfer1::ExecutionContextAllocationStrategy allocation) {
        return engine_.createExecutionContext(allocation);
    }
    void store() {}

private:
    nvinfer1::ICudaEngine& engine_;
};

#endif

}  // namespace phasebake::detail
