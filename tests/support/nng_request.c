/* A plain nng client: sends standard input to the socket PATH, and prints the answer. */
#include <nng/nng.h>
#include <nng/protocol/reqrep0/req.h>
#include <stdio.h>

int main(int argc, char **argv) {
    char chunk[65536];
    nng_socket socket;
    nng_msg *message;

    if (argc != 2 || nng_req0_open(&socket) || nng_msg_alloc(&message, 0))
        return 2;
    for (size_t size; (size = fread(chunk, 1, sizeof chunk, stdin));)
        nng_msg_append(message, chunk, size);
    snprintf(chunk, sizeof chunk, "ipc://%s", argv[1]);
    nng_socket_set_ms(socket, NNG_OPT_RECVTIMEO, 60000);
    nng_socket_set_size(socket, NNG_OPT_RECVMAXSZ, 0);

    int code = nng_dial(socket, chunk, NULL, 0);
    if (code || (code = nng_sendmsg(socket, message, 0)) ||
        (code = nng_recvmsg(socket, &message, 0))) {
        fprintf(stderr, "%s\n", nng_strerror(code));
        return 1;
    }
    fwrite(nng_msg_body(message), 1, nng_msg_len(message), stdout);
    nng_msg_free(message);
    return nng_close(socket);
}
