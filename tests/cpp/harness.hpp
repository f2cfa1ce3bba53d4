// What the test programs share: doctest, and a count of allocations.
#pragma once

#include <doctest/doctest.h>

#include <functional>

/// How often `work` allocates on this thread, outside ONNX Runtime. Needs AddressSanitizer.
int allocations_during(const std::function<void()>& work);
