// Run a session on a bundle's reference images.
#pragma once

#include "reference.hpp"
#include "session.hpp"

namespace phasebake::detail {

Agreement check_session(Session& session, const Graph& graph, const Reference& reference,
                        std::optional<double> tolerance);

}  // namespace phasebake::detail
