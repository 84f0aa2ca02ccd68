#!/bin/sh
# Installs the system packages that are missing, on Debian 12 or Ubuntu 24.04.
#
#   deploy/packages.sh [--check] GROUP...
#
# The groups are the cases of list_missing. With --check it only names what is missing. A need is
# met by whatever is on PATH or PKG_CONFIG_PATH, so a ready machine of any kind needs no apt.
set -eu

has() { command -v "$1" >/dev/null 2>&1; }
has_library() { pkg-config --exists "$@" 2>/dev/null; }
# shellcheck disable=SC2086 # both may be several words
has_header() { echo "#include <$1>" | ${CC:-cc} ${CPPFLAGS-} -E - >/dev/null 2>&1; }

# Prints the packages that a group lacks. Of "a|b", apt installs the first that it offers.
list_missing() {
    case $1 in
    build)
        compiler=${CC:-cc}
        { has "${compiler%% *}" && has c++; } || echo build-essential
        has pkg-config || echo pkg-config
        has_library libuv || echo libuv1-dev
        has_library msgpack-c || has_library msgpack || echo 'libmsgpack-c-dev|libmsgpack-dev'
        has_library jansson || echo libjansson-dev
        has_library libmicrohttpd || echo libmicrohttpd-dev
        has_library libsystemd || echo libsystemd-dev
        has_library libpcre2-8 || echo libpcre2-dev
        has_library libutf8proc || echo libutf8proc-dev
        has_library libxxhash || echo libxxhash-dev
        has_library libcurl || echo libcurl4-openssl-dev
        has_library libssl libcrypto || echo libssl-dev
        has_library libarchive || echo libarchive-dev
        has_library libedit || echo libedit-dev
        has_library zlib || echo zlib1g-dev
        has_header csv.h || echo libcsv-dev
        has_library ncursesw || echo libncurses-dev
        has_library openblas || echo libopenblas-dev
        if has apt-get && [ ! -e /etc/ssl/certs/ca-certificates.crt ]; then
            echo ca-certificates
        fi
        ;;
    test)
        has_library check || echo check
        has systemd-socket-activate || echo systemd
        for program in jq lz4 zstd; do has $program || echo $program; done
        ;;
    venv)
        python3 -c 'import ensurepip, venv' 2>/dev/null || echo python3-venv
        ;;
    lint)
        # Versions of these disagree with each other, and both systems offer 14.
        has clang-format-14 || has clang-format || echo 'clang-format-14|clang-format'
        has clang-tidy-14 || has clang-tidy || echo 'clang-tidy-14|clang-tidy'
        has shellcheck || echo shellcheck
        ;;
    fuzz)
        has clang || echo clang
        has llvm-symbolizer || echo llvm
        ls "$(clang -print-runtime-dir 2>/dev/null)"/libclang_rt.fuzzer*.a >/dev/null 2>&1 ||
            echo libclang-rt-dev
        ;;
    fleet)
        has haproxy || [ -x /usr/sbin/haproxy ] || echo haproxy
        has openssl || echo openssl
        ;;
    page)
        has chromium || has chromium-browser || echo chromium
        ;;
    install)
        has python3 || echo python3
        ;;
    deb)
        has dh || echo debhelper
        has dpkg-buildpackage || echo dpkg-dev
        ;;
    deploy)
        has systemd-analyze || echo systemd
        for tool in fish git lintian mandoc strace zsh; do
            has $tool || echo $tool
        done
        ;;
    *)
        echo "$0: '$1' is not a group. They are build, test, venv, lint, fuzz, fleet," \
            "install, deb and deploy" >&2
        exit 2
        ;;
    esac
}

# Picks among "a|b" by what apt knows. The last is the fallback.
choose() {
    if has apt-cache && apt-cache policy "${1%%|*}" 2>/dev/null | grep -q 'Candidate: [0-9]'; then
        echo "${1%%|*}"
    else
        echo "${1##*|}"
    fi
}

choose_all() {
    for need in $missing; do
        printf ' %s' "$(LC_ALL=C choose "$need")"
    done
}

refuse() {
    echo "Missing packages, by their Debian names:$(choose_all)" >&2
    echo "$1" >&2
    exit 1
}

only_check=false
if [ "${1-}" = --check ]; then
    only_check=true
    shift
fi
[ $# -gt 0 ] || set -- build

missing=$(for group; do list_missing "$group"; done)
[ -n "$missing" ] || exit 0

has apt-get || refuse "This system has no apt-get: install their equivalents."
! $only_check || refuse "Install them with: deploy/packages.sh $*"

sudo=
if [ "$(id -u)" -ne 0 ]; then
    has sudo || refuse "There is no sudo. As root, run: deploy/packages.sh $*"
    sudo=sudo
fi

echo "Some system packages are missing. Updating apt's lists${sudo:+, with sudo}."
$sudo apt-get update -qq || echo "The update failed; trying the lists as they are." >&2
packages=$(choose_all)
echo "Installing:$packages"
# A machine that has just booted is often busy with its own upgrades, so wait for the lock.
# shellcheck disable=SC2086 # one word for each package
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o DPkg::Lock::Timeout=300 \
    --no-install-recommends $packages
