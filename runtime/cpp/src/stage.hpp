// One size of a predictor's K, and the session that runs it.
#pragma once

#include "backends.hpp"
#include "framing/framer.hpp"

namespace phasebake::detail {

/// The session opens, and proves itself, when it is first needed.
class Stage {
public:
    /// The manifest must outlive it.
    Stage(const Manifest& manifest, const Options& options);
    Stage(const Stage&) = delete;
    Stage& operator=(const Stage&) = delete;

    const Graph& graph() const { return graph_; }
    Maps maps_for(Size image) const { return framer_.framing(image).maps(graph_); }
    /// Empty until the session is open.
    const std::string& description() const { return description_; }

    Session& session();
    /// Its images and buffers are in host memory.
    void run_framed(const Request& request);
    Agreement validate(std::optional<double> tolerance);

private:
    void prove(Session& session) const;

    const Manifest& manifest_;
    Options options_;
    const BackendRecord& backend_;
    Graph graph_;
    Framer framer_;
    std::unique_ptr<Session> session_;
    std::string description_;
    bool warned_ = false;
};

}  // namespace phasebake::detail
