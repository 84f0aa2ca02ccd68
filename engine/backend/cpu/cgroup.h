// The limits that a container or a systemd unit sets through control groups, of either version.
#ifndef TD_BACKEND_CPU_CGROUP_H
#define TD_BACKEND_CPU_CGROUP_H

// Each returns the tightest limit on this process's group and on the groups above it that it can
// see, or INFINITY. `root` stands before every path that is read, and is "" outside of tests.
double td_cgroup_cores(const char *root);
double td_cgroup_bytes(const char *root);

#endif
