#pragma once

#include <filesystem>

namespace spool::detail {

/// How many processors' worth of time the control groups of this process allow it, rounded up, or
/// INT_MAX if they set no limit. `docker --cpus` sets one, and still shows all the processors.
/// `root` is the folder that holds proc/ and sys/.
int processor_quota(const std::filesystem::path& root = "/");

}  // namespace spool::detail
