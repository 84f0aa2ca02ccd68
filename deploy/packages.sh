#!/bin/sh
# Installs the system packages that are missing, on Debian 12 or Ubuntu 24.04.
#
#   deploy/packages.sh [--check] GROUP...
#
# The groups are the cases of list_missing. With --check it only names what is missing. A need is
# met by whatever is on PATH or PKG_CONFIG_PATH, so a ready machine of any kind needs no apt.
# A library that is too old is refused, with the version needed.
set -eu

has() { command -v "$1" >/dev/null 2>&1; }
has_library() { pkg-config --exists "$1" 2>/dev/null; }
# shellcheck disable=SC2086 # both may be several words
has_header() { echo "#include <$1>" | ${CC:-cc} ${CPPFLAGS-} -E - >/dev/null 2>&1; }

# library NAME PACKAGE [VERSION] prints the package if the library is missing. apt cannot help with
# one that is older than VERSION, so that is a failure.
library() {
    if ! has_library "$1"; then
        echo "$2"
    elif ! pkg-config --atleast-version="${3:-0}" "$1"; then
        echo "$1 is version $(pkg-config --modversion "$1"), and tensord needs $3 or newer." >&2
        any_too_old=true
    fi
}

# Prints the packages that a group lacks. Of "a|b", apt installs the first that it offers.
list_missing() {
    case $1 in
    build)
        compiler=${CC:-cc}
        { has "${compiler%% *}" && has c++; } || echo build-essential
        has pkg-config || echo pkg-config
        # Each comment names the newest thing that the code uses.
        library libuv libuv1-dev 1.43                  # uv_ip_name
        library jansson libjansson-dev 2.14            # json_object_getn
        library libmicrohttpd libmicrohttpd-dev 0.9.74 # MHD_HTTP_CONTENT_TOO_LARGE
        library libsystemd libsystemd-dev 227          # sd_listen_fds_with_names
        library libpcre2-8 libpcre2-dev 10.32          # PCRE2_ERROR_HEAP_FAILED
        library libxxhash libxxhash-dev 0.8.0          # XXH3's final digests
        library libcurl libcurl4-openssl-dev 7.85.0    # CURLOPT_REDIR_PROTOCOLS_STR
        library libssl libssl-dev 3.0.0                # SSL_CTX_load_verify_file
        library libarchive libarchive-dev 3.3.3        # zstd
        has_library msgpack-c ||
            library msgpack 'libmsgpack-c-dev|libmsgpack-dev' 2.1.0 # MSGPACK_OBJECT_FLOAT32
        library libutf8proc libutf8proc-dev
        library libedit libedit-dev
        library zlib zlib1g-dev
        library ncursesw libncurses-dev
        library openblas libopenblas-dev
        has_header csv.h || echo libcsv-dev
        if has apt-get && [ ! -e /etc/ssl/certs/ca-certificates.crt ]; then
            echo ca-certificates
        fi
        ;;
    test)
        library check check 0.11.0 # ck_assert_mem_eq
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

list_all_missing() {
    any_too_old=false
    for group; do list_missing "$group"; done
    if $any_too_old; then
        echo "Debian 12 and Ubuntu 24.04 have versions that are new enough." \
            "To use your own build of a library, put its folder on PKG_CONFIG_PATH." >&2
        exit 1
    fi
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

missing=$(list_all_missing "$@")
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

# What an older system has just installed may be too old.
list_all_missing "$@" >/dev/null
