// What a user who has set no log level is told about mistakes in the settings.
#include <criterion/criterion.h>

#include <algorithm>
#include <cstdlib>

#include "fabric/site/output.hpp"
#include "support/node.hpp"
#include "support/ports.hpp"

using namespace site;
using namespace support;

Test(site_settings, devices_that_select_nothing_are_reported_once_at_the_default_log_level) {
  require_link();
  unsetenv("FI_LOG_LEVEL");
  set_setting("FI_LAZYVERBS_DEVICES", "mlx5_99");
  const std::string log = stderr_of([] {
    for (int i = 0; i < 2; ++i) CHECK_EQ(get_info_status(make_hints()), -FI_ENODATA);
  });
  expect_words(log, "FI_LAZYVERBS_DEVICES=mlx5_99 selects nothing");
  CHECK_EQ(std::ranges::count(log, '\n'), 0);
}

Test(site_settings, each_mistake_is_reported_once_at_the_default_log_level) {
  unsetenv("FI_LOG_LEVEL");
  set_setting("FI_LAZYVERBS_EAGER_LIMIT", "64 kilos");
  set_setting("FI_LAZYVERBS_CONECT_TIMEOUT", "5");
  set_setting("FI_LAZYVERBS_RNDV_CHUNK", "64 KiB");
  set_setting("FI_LAZYVERBS_STATS", "");
  const std::string log = stderr_of([] { const Pair pair; });
  expect_words(log,
               "FI_LAZYVERBS_EAGER_LIMIT=64 kilos is not allowed, so the default (64k) is used; "
               "give 8k to 1M bytes");
  expect_words(log,
               "FI_LAZYVERBS_CONECT_TIMEOUT is not a setting, and is ignored; the nearest is "
               "FI_LAZYVERBS_CONNECT_TIMEOUT");
  const Note note(log);
  CHECK_EQ(std::ranges::count(log, '\n') + 1, 2);
}
