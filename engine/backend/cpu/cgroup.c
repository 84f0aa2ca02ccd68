// Finds this process's group as cgroups(7) describes: /proc/self/cgroup names it within the
// hierarchy of a controller, and /proc/self/mountinfo says where that hierarchy can be read.
#include "engine/backend/cpu/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The limit that one group's files set.
typedef double limit_reader(const char *folder);

typedef struct {
    const char *name;
    limit_reader *version_1;
    limit_reader *version_2;
} controller;

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];

    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

// ---- One group ----

// The number after `key` at the start of a line, divided by a second one if there is one. No limit
// is spelled "max" or -1, and the file is missing where the controller is off.
static double read_setting(const char *folder, const char *name, const char *key)
{
    FILE *file = open_in(folder, name);
    double value = 0;
    char line[128];

    while (file && value <= 0 && fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) == 0) {
            char *rest;

            value = strtod(line + strlen(key), &rest);
            value /= fmax(strtod(rest, NULL), 1);
        }
    }
    if (file) {
        fclose(file);
    }
    return value > 0 ? value : INFINITY;
}

static double cores_1(const char *folder)
{
    const double period = read_setting(folder, "cpu.cfs_period_us", "");

    return isinf(period) ? INFINITY : read_setting(folder, "cpu.cfs_quota_us", "") / period;
}

static double cores_2(const char *folder)
{
    return read_setting(folder, "cpu.max", "");
}

// The statistics also know the limits of groups that a container cannot see.
static double bytes_1(const char *folder)
{
    return fmin(read_setting(folder, "memory.limit_in_bytes", ""),
                read_setting(folder, "memory.stat", "hierarchical_memory_limit "));
}

// Past memory.high a process is not killed, but it is slowed until it is of no use.
static double bytes_2(const char *folder)
{
    return fmin(read_setting(folder, "memory.max", ""), read_setting(folder, "memory.high", ""));
}

// ---- Finding the groups ----

// `list` has commas between its words, and is used up.
static bool has_word(char *list, const char *word)
{
    while (list) {
        if (strcmp(strsep(&list, ","), word) == 0) {
            return true;
        }
    }
    return false;
}

// Returns the version, or 0. A line is "ID:CONTROLLERS:GROUP". The line of version 2 names no
// controller, and has all that no other line names.
static int find_group(char group[PATH_MAX], const char *root, const char *name)
{
    FILE *file = open_in(root, "proc/self/cgroup");
    char line[PATH_MAX];
    int version = 0;

    while (file && version != 1 && fgets(line, sizeof line, file)) {
        char *rest = line;

        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const bool is_unified = rest && !*controllers;

        if (is_unified || (rest && has_word(controllers, name))) {
            version = is_unified ? 2 : 1;
            snprintf(group, PATH_MAX, "%s", strsep(&rest, "\n"));
        }
    }
    if (file) {
        fclose(file);
    }
    return version;
}

// In mountinfo, a space or a backslash is a backslash and three octal digits.
static char *unescape(char *path)
{
    char *out = path;

    for (const char *at = path; *at; at++) {
        if (*at == '\\' && strspn(at + 1, "01234567") >= 3) {
            *out++ = (char)((at[1] - '0') * 64 + (at[2] - '0') * 8 + (at[3] - '0'));
            at += 3;
        } else {
            *out++ = *at;
        }
    }
    *out = '\0';
    return path;
}

typedef struct {
    const char *top; // the group that it shows; a container's mount hides those above
    const char *folder;
    const char *type;
    char *options;
} mount;

// A line is "ID PARENT DEVICE TOP FOLDER ... - TYPE SOURCE OPTIONS".
static bool parse_mount(mount *parsed, char *line)
{
    char *tail = strstr(line, " - ");

    if (!tail) {
        return false;
    }
    *tail = '\0';
    tail += strlen(" - ");
    for (int i = 0; i < 3; i++) {
        strsep(&line, " ");
    }
    char *top = strsep(&line, " ");
    char *folder = strsep(&line, " ");

    parsed->type = strsep(&tail, " ");
    strsep(&tail, " ");
    parsed->options = strsep(&tail, "\n");
    if (!folder) {
        return false;
    }
    parsed->top = unescape(top);
    parsed->folder = unescape(folder);
    return true;
}

// The rest of the group's path after `top`, or NULL if it is not below it. A group outside this
// process's namespace begins with "/..".
static const char *path_below(const char *top, const char *group)
{
    const size_t size = strcmp(top, "/") == 0 ? 0 : strlen(top);

    if (strncmp(group, top, size) != 0 || (group[size] != '\0' && group[size] != '/')) {
        return NULL;
    }
    return strncmp(group + size, "/..", 3) == 0 ? NULL : group + size;
}

static double limit_in(const char *root, const mount *shown, const char *group, limit_reader *read)
{
    const char *below = path_below(shown->top, group);
    char folder[PATH_MAX];
    double limit = INFINITY;

    if (!below ||
        snprintf(folder, sizeof folder, "%s%s%s", root, shown->folder, below) >= PATH_MAX) {
        return limit;
    }
    char *groups = folder + strlen(root) + strlen(shown->folder);

    for (char *end = strchr(groups, '\0'); end; end = strrchr(groups, '/')) {
        *end = '\0';
        limit = fmin(limit, read(folder));
    }
    return limit;
}

static double tightest_limit(const char *root, controller wanted)
{
    char group[PATH_MAX];
    const int version = find_group(group, root, wanted.name);
    FILE *mounts = version ? open_in(root, "proc/self/mountinfo") : NULL;
    double limit = INFINITY;
    char line[3 * PATH_MAX]; // an overlay's may be longer, and then its pieces match nothing
    mount shown;

    while (mounts && fgets(line, sizeof line, mounts)) {
        if (!parse_mount(&shown, line)) {
            continue;
        }
        if (version == 2 && strcmp(shown.type, "cgroup2") == 0) {
            limit = fmin(limit, limit_in(root, &shown, group, wanted.version_2));
        } else if (version == 1 && strcmp(shown.type, "cgroup") == 0 &&
                   has_word(shown.options, wanted.name)) {
            limit = fmin(limit, limit_in(root, &shown, group, wanted.version_1));
        }
    }
    if (mounts) {
        fclose(mounts);
    }
    return limit;
}

double td_cgroup_cores(const char *root)
{
    return tightest_limit(root, (controller){"cpu", cores_1, cores_2});
}

double td_cgroup_bytes(const char *root)
{
    return tightest_limit(root, (controller){"memory", bytes_1, bytes_2});
}
