/* Threads that call MPI at once. The first argument says what they do. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 3, STEPS = 60 };
static int rank;
static long sums[THREADS];

static void *exchange(void *argument) {
    int tag = (long)argument;
    for (int step = 0; step < STEPS; step++) {
        int out = step + tag, in;
        MPI_Request requests[2];
        MPI_Irecv(&in, 1, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(&out, 1, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        sums[tag] += in;
    }
    return NULL;
}

/* Until this sends, the main threads of both ranks look deadlocked, for longer than the lab takes to say so. */
static void *send_late(void *unused) {
    sleep(3);
    MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
    return unused;
}

static void *crash(void *nowhere) {
    if (rank == 1) *(volatile int *)nowhere = 1;
    return NULL;
}

static void *crash_together(void *nowhere) {
    static int arrived;
    __atomic_add_fetch(&arrived, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&arrived, __ATOMIC_SEQ_CST) < THREADS) {}
    *(volatile int *)nowhere = 2;
    return NULL;
}

int main(int argc, char **argv) {
    int provided, value;
    pthread_t threads[THREADS];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(argv[1], "exchange")) {
        for (long n = 0; n < THREADS; n++) pthread_create(&threads[n], NULL, exchange, (void *)n);
        for (int n = 0; n < THREADS; n++) pthread_join(threads[n], NULL);
        printf("%ld %ld %ld\n", sums[0], sums[1], sums[2]);
    } else if (!strcmp(argv[1], "together")) {
        for (int n = 0; n < THREADS; n++) pthread_create(&threads[n], NULL, crash_together, NULL);
        pthread_join(threads[0], NULL);
    } else {
        pthread_create(threads, NULL, strcmp(argv[1], "late") ? crash : send_late, NULL);
        MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        pthread_join(threads[0], NULL);
    }
    return MPI_Finalize();
}
