// Settings, as people type them.
#include "util/settings.hpp"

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

// Reads the settings with one more variable in the environment, and gives the complaints.
std::string read_with(const std::string& name, const char* value, Settings& into) {
  [[maybe_unused]] static const bool kIsDefined = (define_settings(), true);
  setenv(name.c_str(), value, 1);
  std::string text;
  for (const std::string& line : read_settings(into)) text += (text.empty() ? "" : "\n") + line;
  unsetenv(name.c_str());
  return text;
}

Settings accepted(const std::string& name, const char* value) {
  Settings result;
  CHECK_EQ(read_with("FI_LAZYVERBS_" + name, value, result), "");
  return result;
}

std::string complaint_for(const std::string& name, const char* value = "1") {
  Settings ignored;
  return read_with(name, value, ignored);
}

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

Test(settings, parse_numbers) {
  for (const Case& good :
       {Case{"0", 0}, {"46", 46}, {"046", 46}, {"0x2e", 46}, {"0X2E", 46}, {" '7' ", 7}}) {
    const Note note(good.text);
    CHECK_EQ(parse_number(good.text).value_or(UINT32_MAX), good.value);
  }
  for (const char* bad : {"", "0x", "x2e", "2e", "-1", "0x-1", "1.5", "4 6", "1k", "4294967296"}) {
    const Note note(bad);
    CHECK(!parse_number(bad));
  }
}

Test(settings, parse_port_ranges) {
  const auto parsed = [](const char* text) {
    const std::optional<PortRange> range = parse_port_range(text);
    return range ? std::to_string(range->first) + " to " + std::to_string(range->last) : "nothing";
  };
  for (const char* good :
       {"20000-20999", "20000:20999", "20000..20999", " 20000 - 20999 ", "20000 .. 0x5207"}) {
    const Note note(good);
    CHECK_EQ(parsed(good), "20000 to 20999");
  }
  CHECK_EQ(parsed("7471"), "7471 to 7471");
  CHECK_EQ(parsed("1-65535"), "1 to 65535");
  for (const char* bad : {"", "-", "0", "0-9", "9-8", "9-", "-9", "9..", "1-65536", "65537",
                          "1-2-3", "1--2", "1,2", "1 2", "http"}) {
    const Note note(bad);
    CHECK_EQ(parsed(bad), "nothing");
  }
}

Test(settings, a_port_range_wraps_around) {
  const PortRange top{65534, 65535};
  CHECK_EQ(top.at(0), 65534);
  CHECK_EQ(top.at(1), 65535);
  CHECK_EQ(top.at(2), 65534);
  CHECK_EQ((PortRange{1, 65535}.size()), 65535);
}

Test(settings, are_read_as_people_type_them) {
  CHECK_EQ(accepted("EAGER_LIMIT", "128k").eager_limit, 131072);
  CHECK_EQ(accepted("RNDV_CHUNK", "64 KiB").rndv_chunk, 65536);
  CHECK(accepted("STATS", "ON").stats);
  CHECK(!accepted("SHM", "Off").shared_memory);
  const Settings two = accepted("DEVICES", "rxe0, rxe1");
  CHECK(two.selects("rxe0", "rxe0") && two.selects("rxe1", "rxe1") && !two.selects("rxe2", "rxe2"));
  CHECK(accepted("TRAFFIC_CLASS", "0xff").traffic_class == 255);
  CHECK(accepted("TRAFFIC_CLASS", "0").traffic_class == 0);
  CHECK(accepted("DSCP", "63").dscp == 63);
  CHECK(accepted("ACK_TIMEOUT", "31").ack_timeout == 31);
  CHECK(accepted("SERVICE_LEVEL", "15").service_level == 15);
  CHECK(accepted("WIREUP", "TCP").wireup == Wireup::Tcp);
  CHECK(accepted("WIREUP", "rdma_cm").wireup == Wireup::Rdmacm);
  CHECK(!accepted("WIREUP", "auto").wireup);
  CHECK_EQ(accepted("RAILS", " mlx5_0, mlx5_2 ").rails, "mlx5_0, mlx5_2");
  CHECK_EQ(accepted("RAILS", "AUTO").rails, "auto");
  CHECK_EQ(accepted("RAILS", "on").rails, "auto");
  CHECK(accepted("RAILS", "1").resumes_sessions());
  for (const char* none : {"0", "off", "none"}) CHECK(!accepted("RAILS", none).resumes_sessions());
  CHECK(accepted("RESUME", "yes").resumes_sessions());
  CHECK_EQ(accepted("RETRY_COUNT", "0").retry_count, 0);
  CHECK_EQ(accepted("RNR_RETRY_COUNT", " 3 ").rnr_retry_count, 3);
  CHECK_EQ(accepted("PORT_RANGE", "20000 - 20999").port_range.value_or(PortRange()).size(), 1000);
  CHECK(!accepted("PORT_RANGE", "Any").port_range);
  CHECK_EQ(accepted("AUTH_KEY", "'job 17'\r").auth_key, "job 17");
}

Test(settings, an_empty_value_leaves_the_default) {
  for (const char* empty : {"", " ", "\"\""}) {
    CHECK_EQ(accepted("EAGER_LIMIT", empty).eager_limit, Settings().eager_limit);
    CHECK(accepted("SHM", empty).shared_memory);
    CHECK(accepted("DEVICES", empty).selects("rxe0", "rxe0"));
    CHECK(!accepted("DSCP", empty).dscp);
    CHECK(!accepted("PORT_RANGE", empty).port_range);
    CHECK(accepted("AUTH_KEY", empty).auth_key.empty());
  }
}

Test(settings, a_bad_value_is_named_with_what_is_allowed) {
  struct Mistake {
    std::string name;
    const char* value;
    const char* allowed;
  };
  for (const Mistake& mistake :
       {Mistake{"TRAFFIC_CLASS", "256", "0 to 255"},
        {"DSCP", "64", "0 to 63"},
        {"DSCP", "EF", "0 to 63"},
        {"ACK_TIMEOUT", "0", "1 to 31"},
        {"ACK_TIMEOUT", "32", "1 to 31"},
        {"RETRY_COUNT", "8", "0 to 7"},
        {"SERVICE_LEVEL", "16", "0 to 15"},
        {"RNR_RETRY_COUNT", "-1", "0 to 6, or 7 for no limit"},
        {"PORT_RANGE", "9-8", "two ports from 1 to 65535, as in 20000-20999"},
        {"STATS", "%s%n", "0 or 1"}}) {
    const std::string name = "FI_LAZYVERBS_" + mistake.name;
    Settings result;
    const std::string complaint = read_with(name, mistake.value, result);
    const Note which(name);
    const Note note(complaint);
    CHECK(complaint.starts_with(name + "=" + mistake.value + " is not allowed"));
    CHECK(complaint.ends_with(std::string("; give ") + mistake.allowed));
    CHECK(!result.traffic_class && !result.dscp && !result.port_range && !result.stats);
    CHECK(!result.ack_timeout && !result.service_level);
    CHECK_EQ(result.retry_count, Settings().retry_count);
    CHECK_EQ(result.rnr_retry_count, Settings().rnr_retry_count);
  }
}

Test(settings, a_misspelt_name_gets_the_nearest_match) {
  for (const auto& [typed, meant] : {std::pair{"FI_LAZYVERBS_DEVICE", "DEVICES"},
                                     {"FI_LAZYVERBS_DCSP", "DSCP"},
                                     {"FI_LAZYVERBS_EAGERLIMIT", "EAGER_LIMIT"},
                                     {"FI_LAZYVERBS_RNR_RETRY", "RNR_RETRY_COUNT"},
                                     {"FI_LAZYVERBS_RETRY_CNT", "RETRY_COUNT"},
                                     {"FI_LAZYVERBS_PORTS_RANGE", "PORT_RANGE"},
                                     {"FI_LAZYVERBS_stats", "STATS"},
                                     {"fi_lazyverbs_shm", "SHM"},
                                     {"FI_LAZYVERB_SHM", "SHM"},
                                     {"FI_LAZY_VERBS_AUTH_KEY", "AUTH_KEY"}}) {
    CHECK_EQ(complaint_for(typed),
             typed + (" is not a setting, and is ignored; the nearest is FI_LAZYVERBS_" +
                      std::string(meant)));
  }
  for (const char* other : {"FI_VERBS_IFACE", "FI_LOG_LEVEL", "LAZYVERBS_GUEST_DIR", "F"}) {
    CHECK_EQ(complaint_for(other), "");
  }
}

Test(settings, spelling_distance_counts_slips) {
  CHECK_EQ(spelling_distance("", ""), 0);
  CHECK_EQ(spelling_distance("dscp", "DSCP"), 0);
  CHECK_EQ(spelling_distance("", "shm"), 3);
  for (const char* slip : {"sats", "staats", "stets", "stast"}) {
    const Note note(slip);
    CHECK_EQ(spelling_distance(slip, "stats"), 1);
    CHECK_EQ(spelling_distance("stats", slip), 1);
  }
  CHECK_EQ(spelling_distance("kitten", "sitting"), 3);
}
