/* A library with SIZE bytes of thread-local storage. */
static __thread char bytes[SIZE] __attribute__((aligned(1)));

char *tls_bytes(void) { return bytes; }
