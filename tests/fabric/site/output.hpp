#pragma once

#include <string>

#include "support/callback.hpp"
#include "support/check.hpp"

namespace site {

// What the user would see on standard error meanwhile, through libfabric's own logger.
std::string stderr_of(support::Callback<void()> action);

void expect_words(const std::string& log, const std::string& words,
                  support::Where where = support::Where::current());

}  // namespace site
