// Settings, as people type them.
#include "base/settings.hpp"

#include <criterion/criterion.h>

#include <cstdlib>

#include "support/check.hpp"

using namespace lazyverbs;
using namespace support;
using namespace std::chrono_literals;

namespace {

struct Case {
  const char* text;
  uint64_t value;
};

}  // namespace

Test(settings, parse_sizes) {
  for (const Case& good : {Case{"0", 0},
                           {"4096", 4096},
                           {"010", 10},
                           {"12B", 12},
                           {"64k", 65536},
                           {"64K", 65536},
                           {"64 KiB", 65536},
                           {" '64kb'\r\n", 65536},
                           {"\"1M\"", 1 << 20},
                           {"1.5m", 3 << 19},
                           {".5 GB", 1 << 29},
                           {"1024G", uint64_t{1} << 40}}) {
    const Note note(good.text);
    CHECK_EQ(parse_size(good.text).value_or(SIZE_MAX), good.value);
  }
  for (const char* bad : {"", " ", "k", ".", "-1", "1.2.3", "1,024", "1 024", "64kk", "64 bits",
                          "1e6", "0x10", "17179869184G", "18446744073709551616"}) {
    const Note note(bad);
    CHECK(!parse_size(bad));
  }
}

Test(settings, parse_durations) {
  for (const Case& good : {Case{"20", 20000},
                           {"0.5", 500},
                           {"3.", 3000},
                           {"20s", 20000},
                           {"1 Sec", 1000},
                           {"500ms", 500},
                           {"2 min", 120000},
                           {"1.5m", 90000}}) {
    const Note note(good.text);
    CHECK_EQ(parse_duration(good.text).value_or(-1ms).count(), good.value);
  }
  for (const char* bad : {"", "s", "-5", "0,5", "never", "inf", "5 us", "1m30s", "2147484"}) {
    const Note note(bad);
    CHECK(!parse_duration(bad));
  }
}

Test(settings, parse_switches) {
  for (const char* on : {"1", "ON", "Yes", "y", " true "}) CHECK(parse_switch(on) == true);
  for (const char* off : {"0", "off", "NO", "n", "'False'"}) CHECK(parse_switch(off) == false);
  for (const char* bad : {"", "2", "-1", "o", "yes please"}) CHECK(!parse_switch(bad).has_value());
}

Test(settings, select_devices_by_their_whole_names) {
  const auto selects = [](const char* list) {
    return Settings{.devices = list}.selects("mlx5_1", "mlx5_1-2");
  };
  for (const char* list : {"", "ALL", "mlx5_1", "mlx5_1-2", "rxe0,mlx5_1", "rxe0, mlx5_1,",
                           "rxe0 mlx5_1", "'rxe0';'mlx5_1'"}) {
    const Note note(list);
    CHECK(selects(list));
  }
  for (const char* list : {"mlx5", "mlx5_10", "mlx5_1-3", "rxe0,,rxe1", ","}) {
    const Note note(list);
    CHECK(!selects(list));
  }
}

Test(settings, keep_the_default_in_place_of_a_bad_value) {
  setenv("FI_LAZYVERBS_DEVICES", " rxe1 ", 1);
  setenv("FI_LAZYVERBS_CONNECT_TIMEOUT", "100ms", 1);
  setenv("FI_LAZYVERBS_EAGER_LIMIT", "8191", 1);
  setenv("FI_LAZYVERBS_RNDV_CHUNK", "1G", 1);
  setenv("FI_LAZYVERBS_MAX_RECEIVE_BUFFERS", "16385", 1);
  setenv("FI_LAZYVERBS_UNEXPECTED_LIMIT", "plenty", 1);
  setenv("FI_LAZYVERBS_LAYERING", "yes", 1);
  define_settings();
  const Settings defaults;
  CHECK_EQ(settings().devices, "rxe1");
  CHECK_EQ(settings().connect_timeout.count(), 100);
  CHECK_EQ(settings().eager_limit, defaults.eager_limit);
  CHECK_EQ(settings().rndv_chunk, 1 << 30);
  CHECK_EQ(settings().max_receive_buffers, defaults.max_receive_buffers);
  CHECK_EQ(settings().unexpected_limit, defaults.unexpected_limit);
  CHECK(settings().layering);
}
