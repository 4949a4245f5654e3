/* Each case moves floating-point data in one way, on three ranks. tests/system/test_values.py says what it expects. */
#include <complex.h>
#include <math.h>
#include <mpi.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define WORLD MPI_COMM_WORLD
enum { N = 8, STEPS = 20, BAD_STEP = 12 };

static int rank, size, left, right;
static long planted; /* the step in which `long_run` sends something else */

static void fill(double *values, int count, double value)
{
    for (int i = 0; i < count; i++) values[i] = value;
}

/* Two stacks lead to this line, and the receive is posted before the send. */
__attribute__((noinline)) static void exchange(double *u)
{
    MPI_Request requests[2];
    double halo[N];
    MPI_Irecv(halo, N, MPI_DOUBLE, left, 0, WORLD, &requests[0]);
    MPI_Isend(u, N, MPI_DOUBLE, right, 0, WORLD, &requests[1]); /* line: ring */
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < N; i++) u[i] = (u[i] + halo[i]) / 2;
}

static void ring(double bad)
{
    double u[N];
    fill(u, N, rank);
    for (int step = 1; step <= STEPS; step++) {
        exchange(u);
        if (rank == 2 && step == BAD_STEP) u[5] = bad;
        exchange(u);
    }
}

/* A column of a matrix whose other columns are all NaN, with a datatype that is freed while it is in use. */
static void column(void)
{
    float matrix[N][4], halo[N][4];
    for (int i = 0; i < N; i++)
        for (int j = 0; j < 4; j++) halo[i][j] = NAN, matrix[i][j] = j == 1 ? 1 : NAN;
    for (int step = 1; step <= 3; step++) {
        MPI_Datatype type;
        MPI_Request requests[2];
        MPI_Type_vector(N, 1, 4, MPI_FLOAT, &type);
        MPI_Type_commit(&type);
        if (rank == 1 && step == 3) matrix[6][1] = NAN;
        MPI_Irecv(&halo[0][2], 1, type, left, 0, WORLD, &requests[0]);
        MPI_Isend(&matrix[0][1], 1, type, right, 0, WORLD, &requests[1]); /* line: column */
        MPI_Type_free(&type);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
}

/* The integers and the padding have the bits of a NaN. */
static void particles(void)
{
    struct particle {
        int id;
        double complex z;
    } all[3];
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offsetof(struct particle, z)},
                           (MPI_Datatype[]){MPI_INT, MPI_C_DOUBLE_COMPLEX}, &type);
    MPI_Type_commit(&type);
    memset(all, 0xff, sizeof all);
    for (int step = 1; step <= 2; step++) {
        for (int i = 0; i < 3; i++) all[i].z = CMPLX(1, step == 2 && i == 2 ? NAN : 1);
        MPI_Bcast(all, 3, type, 1, WORLD); /* line: particles */
    }
    MPI_Type_free(&type);
}

static void persistent(void)
{
    double out[N], in[N];
    MPI_Request requests[2];
    fill(out, N, NAN); /* not sent until it is started */
    MPI_Recv_init(in, N, MPI_DOUBLE, left, 0, WORLD, &requests[0]);
    MPI_Send_init(out, N, MPI_DOUBLE, right, 0, WORLD, &requests[1]);
    fill(out, N, 1);
    for (int step = 1; step <= STEPS; step++) {
        if (rank == 1 && step == BAD_STEP) out[3] = NAN;
        MPI_Startall(2, requests); /* line: persistent */
        for (int done = 0; !done;) MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
        memcpy(out, in, sizeof out);
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

static void in_place(void)
{
    double all[3 * N];
    for (int step = 1; step <= 2; step++) {
        fill(all, 3 * N, NAN);
        fill(all + rank * N, step == 2 && rank == 2 ? N - 1 : N, 1);
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, N, MPI_DOUBLE, WORLD); /* line: in_place */
    }
}

/* The first rank gets no result, but its input is in the receive buffer all the same. */
static void exscan(void)
{
    double own[N];
    fill(own, N, 1);
    if (rank == 0) own[4] = NAN;
    MPI_Exscan(MPI_IN_PLACE, own, N, MPI_DOUBLE, MPI_SUM, WORLD); /* line: exscan */
}

/* Each rank's block is one item of a datatype with a gap. */
static void blocks(void)
{
    double all[3][3], own[2];
    MPI_Datatype ends;
    MPI_Type_vector(2, 1, 2, MPI_DOUBLE, &ends);
    MPI_Type_commit(&ends);
    fill(&all[0][0], 3 * 3, 1);
    all[2][2] = NAN;
    MPI_Scatterv(all, (int[]){1, 1, 1}, (int[]){0, 1, 2}, ends, own, 2, MPI_DOUBLE, 0, WORLD); /* line: blocks */
    MPI_Type_free(&ends);
}

static void overflow(void)
{
    double sum = 1e308;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, WORLD); /* line: overflow */
}

static void sentinel(void)
{
    double distances[N] = {0, INFINITY};
    MPI_Bcast(distances, N, MPI_DOUBLE, 0, WORLD); /* line: sentinel */
}

/* NaNs and infinities lie all around what is moved. */
static void healthy(void)
{
    double out[3 * N], in[3 * N], least;
    MPI_Request request;
    fill(out, 3 * N, 1);
    fill(in, 3 * N, NAN);
    MPI_Sendrecv(out, 2, MPI_DOUBLE, right, 0, in, N, MPI_DOUBLE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(in, N, MPI_DOUBLE, left, 1, WORLD, &request);
    MPI_Send(out, 3, MPI_DOUBLE, right, 1, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Irecv(in, N, MPI_DOUBLE, left, 2, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Sendrecv(in, N, MPI_DOUBLE, MPI_PROC_NULL, 0, in + N, N, MPI_DOUBLE, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Allgatherv(out, 1, MPI_DOUBLE, in, (int[]){1, 1, 1}, (int[]){0, N, 2 * N}, MPI_DOUBLE, WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DOUBLE, in, (int[]){1, 1, 1}, (int[]){0, N, 2 * N}, MPI_DOUBLE, WORLD);
    MPI_Reduce(out, in, N, MPI_DOUBLE, MPI_SUM, 0, WORLD);
    MPI_Reduce_scatter_block(MPI_IN_PLACE, out, N, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Allreduce(&(double){INFINITY}, &least, 1, MPI_DOUBLE, MPI_MIN, WORLD);
    struct {
        double value;
        int rank;
    } best[2] = {{-INFINITY, -1}, {-INFINITY, -1}};
    MPI_Allreduce(MPI_IN_PLACE, best, 2, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    fill(in, N, NAN);
    MPI_Bcast(in, N, MPI_INT64_T, 0, WORLD);
    MPI_Bcast(in, N, MPI_BYTE, 0, WORLD);
}

/* MPI reads nothing of a broadcast on one rank, so the program goes on. */
static void bad_buffer(void)
{
    void *forbidden = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Bcast(forbidden, N, MPI_DOUBLE, 0, MPI_COMM_SELF);
}

/* The datatype has no gaps, and the message fills only its second element. */
static void reversed(void)
{
    double out = 1, in[2] = {NAN, NAN};
    MPI_Datatype type;
    MPI_Type_indexed(2, (int[]){1, 1}, (int[]){1, 0}, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(&out, 1, MPI_DOUBLE, right, 0, in, 1, type, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&type);
}

static void long_run(long steps)
{
    for (long step = 1; rank == 0 && step <= steps; step++) {
        double value = step == planted ? -1 : step;
        MPI_Bcast(&value, 1, MPI_DOUBLE, 0, MPI_COMM_SELF); /* line: long_run */
    }
}

int main(int count, char **words)
{
    MPI_Init(&count, &words);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    const char *name = words[1];
    planted = count > 3 ? atol(words[3]) : 0;
    if (!strcmp(name, "ring")) ring(atof(words[2]));
    if (!strcmp(name, "column")) column();
    if (!strcmp(name, "particles")) particles();
    if (!strcmp(name, "persistent")) persistent();
    if (!strcmp(name, "in_place")) in_place();
    if (!strcmp(name, "exscan")) exscan();
    if (!strcmp(name, "blocks")) blocks();
    if (!strcmp(name, "overflow")) overflow();
    if (!strcmp(name, "sentinel")) sentinel();
    if (!strcmp(name, "healthy")) healthy();
    if (!strcmp(name, "bad_buffer")) bad_buffer();
    if (!strcmp(name, "reversed")) reversed();
    if (!strcmp(name, "long_run")) long_run(atol(words[2]));
    MPI_Finalize();
    return 0;
}
