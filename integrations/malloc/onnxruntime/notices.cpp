// Telling the user what the hook leaves out.
#include <array>
#include <cstdio>
#include <set>
#include <string>
#include <string_view>

#include <unistd.h>

#include "host.h"
#include "inferpool_private.h"

namespace {

struct Printed : std::set<std::string> {};

bool is_verbose() {
    std::array<inferpool_private_setting, INFERPOOL_PRIVATE_SETTING_COUNT> settings{};
    inferpool_private_get_settings(settings.data());
    bool on = false;
    for (const auto &setting : settings) {
        if (std::string_view(setting.name) == "verbose") {
            inferpool_private_parse_switch(setting.value, &on);
        }
    }
    return on;
}

bool is_first_time(const char *problem) {
    const auto lock = lock_records();
    return lasting<Printed>().insert(problem).second;
}

} // namespace

void warn(const char *subject, const char *problem) {
    if (is_first_time(problem)) {
        dprintf(STDERR_FILENO, "inferpool: %s: %s\n", subject, problem);
    }
}

void say_left_alone(const char *reason) {
    if (is_verbose()) {
        dprintf(STDERR_FILENO, "inferpool: an ONNX Runtime session is left alone: %s (pid %d)\n",
                reason, getpid());
    }
}
