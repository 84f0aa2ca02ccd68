// The limits of control groups are found in each layout that machines and containers have.
#include <math.h>
#include <sched.h>

#include "engine/backend/cpu/cgroup.h"
#include "engine/backend/cpu/host.h"
#include "proto/core/base.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

#define DISK "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
#define MOUNT_1(top, folder, names)                                                                \
    "31 22 0:27 " top " " folder " rw - cgroup cgroup rw," names "\n"
#define MOUNT_2(top, folder) "30 22 0:26 " top " " folder " rw shared:4 - cgroup2 cgroup2 rw\n"

static const struct {
    const char *name;
    const char *groups;
    const char *mounts;
    const char *files[8][2];
    double cores;
    double bytes;
} layouts[] = {
    {"no control groups", "", DISK, {{0}}, INFINITY, INFINITY},
    {"version 2, with no limit",
     "0::/a\n",
     DISK MOUNT_2("/", "/cg"),
     {{"cg/a/cpu.max", "max 100000\n"}, {"cg/a/memory.max", "max\n"}},
     INFINITY,
     INFINITY},
    {"version 2, with the limits on parents",
     "0::/a.slice/b.slice/c:d.service\n",
     DISK MOUNT_2("/", "/sys/fs/cgroup"),
     {{"sys/fs/cgroup/a.slice/b.slice/c:d.service/cpu.max", "800000 100000\n"},
      {"sys/fs/cgroup/a.slice/b.slice/c:d.service/memory.max", "max\n"},
      {"sys/fs/cgroup/a.slice/b.slice/cpu.max", "75000 50000\n"},
      {"sys/fs/cgroup/a.slice/memory.max", "8589934592\n"},
      {"sys/fs/cgroup/a.slice/other.slice/memory.max", "4096\n"}},
     1.5,
     8589934592},
    {"version 2, with MemoryHigh",
     "0::/a\n",
     MOUNT_2("/", "/cg"),
     {{"cg/a/memory.max", "9000\n"}, {"cg/a/memory.high", "7000\n"}},
     INFINITY,
     7000},
    {"version 2, in a container's namespace",
     "0::/\n",
     MOUNT_2("/", "/cg"),
     {{"cg/cpu.max", "200000 100000\n"}, {"cg/memory.max", "5000\n"}},
     2,
     5000},
    {"version 2, with a part mounted, under names that are escaped",
     "0::/my\\x2dpod/app\n",
     MOUNT_2("/my\\134x2dpod", "/my\\040groups"),
     {{"my groups/cpu.max", "300000 100000\n"}, {"my groups/app/memory.max", "5000\n"}},
     3,
     5000},
    {"mounts of other groups",
     "0::/pod12/app\n",
     MOUNT_2("/pod1", "/cg") MOUNT_2("/other", "/cg"),
     {{"cg/memory.max", "5000\n"}, {"cg2/app/memory.max", "5000\n"}},
     INFINITY,
     INFINITY},
    {"a group outside the namespace",
     "0::/../other\n",
     MOUNT_2("/", "/cg"),
     {{"cg/memory.max", "5000\n"}},
     INFINITY,
     INFINITY},
    {"version 1, with the limits on parents",
     "5:cpuset:/x\n4:cpu,cpuacct:/a/b\n3:memory:/c/d\n1:name=systemd:/x\n",
     MOUNT_1("/", "/cg/cpuset", "cpuset") MOUNT_1("/", "/cg/cpu,cpuacct", "cpu,cpuacct")
         MOUNT_1("/", "/cg/memory", "memory"),
     {{"cg/cpu,cpuacct/a/b/cpu.cfs_quota_us", "-1\n"},
      {"cg/cpu,cpuacct/a/b/cpu.cfs_period_us", "100000\n"},
      {"cg/cpu,cpuacct/a/cpu.cfs_quota_us", "125000\n"},
      {"cg/cpu,cpuacct/a/cpu.cfs_period_us", "50000\n"},
      {"cg/memory/c/d/memory.limit_in_bytes", "9223372036854771712\n"},
      {"cg/memory/c/memory.limit_in_bytes", "6000\n"}},
     2.5,
     6000},
    {"version 1, in a container that cannot see its pod's limit",
     "4:cpuacct,cpu:/pod/app\n3:memory:/pod/app\n",
     MOUNT_1("/pod/app", "/cg/cpu", "cpuacct,cpu") MOUNT_1("/pod/app", "/cg/memory", "memory"),
     {{"cg/cpu/cpu.cfs_quota_us", "50000\n"},
      {"cg/cpu/cpu.cfs_period_us", "100000\n"},
      {"cg/memory/memory.limit_in_bytes", "9223372036854771712\n"},
      {"cg/memory/memory.stat", "rss 10\nhierarchical_memory_limit 4000\ntotal_rss 10\n"}},
     0.5,
     4000},
    {"hybrid, with one controller in each version",
     "3:memory:/a\n0::/b\n",
     MOUNT_2("/", "/cg/unified") MOUNT_1("/", "/cg/memory", "memory"),
     {{"cg/unified/b/cpu.max", "400000 100000\n"}, {"cg/memory/a/memory.limit_in_bytes", "3000\n"}},
     4,
     3000},
    {"lines that are cut short",
     "\n3\n3:memory\n0::/\n",
     "\n1 2 - cgroup2\n1 2 3 / /cg - \n" MOUNT_2("/", "/cg"),
     {{"cg/memory.max", "5000"}, {"cg/cpu.max", ""}},
     INFINITY,
     5000},
};

START_TEST(the_tightest_limit_is_found)
{
    scratch_write("proc/self/cgroup", layouts[_i].groups);
    scratch_write("proc/self/mountinfo", layouts[_i].mounts);
    for (size_t i = 0; layouts[_i].files[i][0]; i++) {
        scratch_write(layouts[_i].files[i][0], layouts[_i].files[i][1]);
    }
    const double cores = td_cgroup_cores(".");
    const double bytes = td_cgroup_bytes(".");

    ck_assert_msg(cores == layouts[_i].cores && bytes == layouts[_i].bytes,
                  "%s: %g cores and %g bytes", layouts[_i].name, cores, bytes);
}

START_TEST(without_proc_there_is_no_limit)
{
    ck_assert(isinf(td_cgroup_cores(".")) && isinf(td_cgroup_bytes(".")));
}

// That is how a cpuset reaches a process.
START_TEST(the_affinity_mask_limits_the_cores)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    ck_assert_int_eq(td_usable_cores(), 1);
}

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("cgroup");
    TCase *tests = tcase_create("cgroup");

    tcase_set_timeout(tests, 120);
    tcase_add_checked_fixture(tests, scratch_enter, scratch_leave);
    tcase_add_loop_test(tests, the_tightest_limit_is_found, 0, TD_COUNT(layouts));
    tcase_add_test(tests, without_proc_there_is_no_limit);
    tcase_add_test(tests, the_affinity_mask_limits_the_cores);
    suite_add_tcase(suite, tests);
    return suite;
}
