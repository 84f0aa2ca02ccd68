// OpenSSL works on a pair of buffers, and this file moves their bytes to and from the socket. Given
// the socket itself, it would make a system call for each record, and could raise SIGPIPE.
#include "clients/c/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "clients/c/errors.h"
#include "proto/core/alloc.h"

#define BUFFER_SIZE ((size_t)256 << 10) // of each direction

struct td_tls {
    SSL_CTX *context;
    SSL *session;
    BIO *network; // our end of the pair
    int socket;
    td_address_string peer;
    bool has_been_ready;
    tensord_error end; // why the session has ended, if it has
};

// ---- Trust ----

static tensord_status load_trust(SSL_CTX *context, const char *path, tensord_error *error)
{
    if (!path || !path[0]) {
        return SSL_CTX_set_default_verify_paths(context) ? TENSORD_OK
                                                         : td_client_fail_memory(error);
    }
    if (access(path, R_OK) != 0) {
        return td_client_fail(error, TENSORD_NOT_FOUND, "cannot read the CA file %s: %s", path,
                              strerror(errno));
    }
    if (!SSL_CTX_load_verify_file(context, path)) {
        ERR_clear_error();
        return td_client_fail(error, TENSORD_INVALID_ARGUMENT,
                              "the CA file %s holds no PEM certificate", path);
    }
    return TENSORD_OK;
}

// Empties this thread's queue of errors, which the program may use too.
static const char *take_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    ERR_clear_error();
    return reason ? reason : "OpenSSL gave no reason";
}

tensord_status td_tls_new(td_tls **tls, const char *ca_file, tensord_error *error)
{
    *tls = TD_NEW(td_tls, 1);
    if (!*tls) {
        return td_client_fail_memory(error);
    }
    SSL_CTX *context = (*tls)->context = SSL_CTX_new(TLS_client_method());
    if (!context) {
        return td_client_fail(error, TENSORD_INTERNAL, "cannot set up TLS: %s", take_reason());
    }
    if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION) { // the system may ask for more
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    }
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    return load_trust(context, ca_file ? ca_file : getenv("TENSORD_CA_FILE"), error);
}

static void drop_session(td_tls *tls)
{
    SSL_free(tls->session);
    BIO_free(tls->network);
    *tls = (td_tls){.context = tls->context};
}

void td_tls_free(td_tls *tls)
{
    if (tls) {
        drop_session(tls);
        SSL_CTX_free(tls->context);
        td_free(tls);
    }
}

// ---- The end of a session ----

static void end_session(td_tls *tls, const char *reason)
{
    const long verdict = SSL_get_verify_result(tls->session);

    if (tls->has_been_ready) {
        td_client_lost_connection(&tls->end, tls->peer.text, reason);
    } else if (verdict != X509_V_OK) {
        td_client_error_set(&tls->end, TENSORD_UNAVAILABLE,
                            "the certificate of %s is refused: %s. Use a name that it holds, and "
                            "give a private CA's file in TENSORD_CA_FILE",
                            tls->peer.text, X509_verify_cert_error_string(verdict));
    } else {
        td_client_error_set(&tls->end, TENSORD_UNAVAILABLE,
                            "cannot start TLS with %s: %s. The daemon's own ports speak none, and "
                            "take tcp:HOST:PORT",
                            tls->peer.text, reason ? reason : "it hung up");
    }
}

// Follows a call of OpenSSL's that did not succeed. Returns whether it only lacks the peer's bytes.
static bool wants_input(td_tls *tls, int outcome)
{
    const int cause = SSL_get_error(tls->session, outcome);

    if (cause != SSL_ERROR_WANT_READ && cause != SSL_ERROR_WANT_WRITE) {
        end_session(tls, cause == SSL_ERROR_ZERO_RETURN ? NULL : take_reason());
    }
    return cause == SSL_ERROR_WANT_READ;
}

// ---- The handshake ----

static bool expect_host(SSL *session, const char *host)
{
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host)) {
        return true;
    }
    SSL_set_hostflags(session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(session, host) && SSL_set_tlsext_host_name(session, host);
}

tensord_status td_tls_start(td_tls *tls, int socket, const td_address *peer, tensord_error *error)
{
    BIO *inner;

    drop_session(tls);
    tls->socket = socket;
    tls->peer = td_address_text(peer);
    tls->session = SSL_new(tls->context);
    if (!tls->session || !expect_host(tls->session, peer->host) ||
        !BIO_new_bio_pair(&inner, BUFFER_SIZE, &tls->network, BUFFER_SIZE)) {
        return td_client_fail(error, TENSORD_INTERNAL, "cannot set up TLS: %s", take_reason());
    }
    SSL_set_bio(tls->session, inner, inner);
    ERR_clear_error();
    return wants_input(tls, SSL_connect(tls->session)) ? TENSORD_OK
                                                       : td_client_fail_again(error, &tls->end);
}

bool td_tls_is_ready(const td_tls *tls)
{
    return SSL_is_init_finished(tls->session) && tls->end.status == TENSORD_OK;
}

// ---- Sending ----

bool td_tls_has_unsent(const td_tls *tls)
{
    return BIO_ctrl_pending(tls->network) > 0;
}

// Returns false, with errno set, unless all went out. What a broken socket refuses is dropped.
static bool flush(td_tls *tls)
{
    while (td_tls_has_unsent(tls)) {
        char *bytes;
        const int size = BIO_nread0(tls->network, &bytes);
        const ssize_t sent = send(tls->socket, bytes, (size_t)size, MSG_DONTWAIT | MSG_NOSIGNAL);

        if (sent < 0 && errno == EAGAIN) {
            return false;
        }
        BIO_nread(tls->network, &bytes, sent < 0 ? size : (int)sent);
        if (sent < 0) {
            return false;
        }
    }
    return true;
}

// It writes only records that surely fit, so OpenSSL never holds on to the caller's bytes.
static size_t encrypt_some(td_tls *tls, const char *bytes, size_t size)
{
    BIO *inner = SSL_get_wbio(tls->session);
    size_t taken = 0;

    while (taken < size && td_tls_is_ready(tls) &&
           BIO_ctrl_get_write_guarantee(inner) >= SSL3_RT_MAX_PACKET_SIZE) {
        const int outcome = SSL_write(tls->session, bytes + taken,
                                      (int)TD_MIN(size - taken, SSL3_RT_MAX_PLAIN_LENGTH));
        if (outcome <= 0) {
            end_session(tls, take_reason());
            break;
        }
        taken += (size_t)outcome;
    }
    return taken;
}

ssize_t td_tls_send(td_tls *tls, const struct iovec *parts, size_t count)
{
    size_t offered = 0;
    size_t taken = 0;

    if (!flush(tls)) {
        return -1;
    }
    for (size_t i = 0; i < count && taken == offered; i++) {
        offered += parts[i].iov_len;
        taken += encrypt_some(tls, parts[i].iov_base, parts[i].iov_len);
    }
    if (taken == 0 && offered > 0) {
        errno = EAGAIN;
        return -1;
    }
    return flush(tls) || errno == EAGAIN ? (ssize_t)taken : -1;
}

// ---- Receiving ----

bool td_tls_has_unread(const td_tls *tls)
{
    return tls->end.status != TENSORD_OK || SSL_pending(tls->session) > 0 ||
           BIO_ctrl_wpending(tls->network) > 0;
}

// Reads the socket once, into the pair, which OpenSSL has emptied. Returns whether bytes came.
static bool fill(td_tls *tls)
{
    char *room;
    const int capacity = BIO_nwrite0(tls->network, &room);
    const ssize_t received = recv(tls->socket, room, (size_t)capacity, MSG_DONTWAIT);

    if (received > 0) {
        BIO_nwrite(tls->network, &room, (int)received);
    } else if (received == 0 || errno != EAGAIN) {
        // Messages carry their own lengths, so an end without TLS's farewell hides no loss.
        end_session(tls, received == 0 ? NULL : strerror(errno));
    }
    return received > 0;
}

static void shake_hands(td_tls *tls)
{
    int outcome;

    do {
        outcome = SSL_do_handshake(tls->session);
    } while (outcome <= 0 && wants_input(tls, outcome) && fill(tls));
    tls->has_been_ready = outcome > 0;
    flush(tls); // after a failure, this tells the peer why
}

static size_t decrypt_some(td_tls *tls, char *room, size_t capacity)
{
    size_t size = 0;

    while (size < capacity) {
        size_t part;
        if (SSL_read_ex(tls->session, room + size, capacity - size, &part)) {
            size += part;
        } else if (!wants_input(tls, 0) || size > 0 || !fill(tls)) {
            break;
        }
    }
    return size;
}

tensord_status td_tls_receive(size_t *size, td_tls *tls, char *room, size_t capacity,
                              tensord_error *error)
{
    *size = 0;
    if (tls->end.status == TENSORD_OK) {
        ERR_clear_error(); // SSL_get_error would take an older error for ours
        if (tls->has_been_ready) {
            *size = decrypt_some(tls, room, capacity);
        } else {
            shake_hands(tls);
        }
    }
    return *size > 0 || tls->end.status == TENSORD_OK ? TENSORD_OK
                                                      : td_client_fail_again(error, &tls->end);
}
