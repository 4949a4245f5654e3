/* Each mode is one way to use MPI, rightly or wrongly, on two ranks. */
#include <mpi.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>

static int rank, other, value, values[4];

static void *receive_in_vain(void *tag)
{
    int room;
    MPI_Recv(&room, 1, MPI_INT, other, *(int *)tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

static void block_two_threads(void)
{
    static int tags[] = {1, 2};
    pthread_t thread;
    pthread_create(&thread, NULL, receive_in_vain, &tags[0]);
    receive_in_vain(&tags[1]);
}

static void send_a_struct_as_ints(void)
{
    struct particle {
        int id;
        float mass;
    } particle = {1, 2};
    MPI_Datatype type, parts[] = {MPI_INT, MPI_FLOAT};
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offsetof(struct particle, mass)}, parts, &type);
    MPI_Type_commit(&type);
    if (rank == 0)
        MPI_Send(&particle, 1, type, 1, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(values, 2, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void exchange_safely(void)
{
    static char space[1024];
    MPI_Request request;
    MPI_Buffer_attach(space, sizeof space);
    MPI_Bsend(&rank, 1, MPI_INT, other, 0, MPI_COMM_WORLD);
    MPI_Recv(&value, 1, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Isend(&rank, 1, MPI_INT, other, 1, MPI_COMM_WORLD, &request);
    MPI_Recv(&value, 1, MPI_INT, other, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Non-blocking calls on different communicators may begin in any order. */
static void copy_in_different_orders(void)
{
    MPI_Comm originals[2], copies[2];
    MPI_Request requests[2];
    for (int i = 0; i < 2; i++) MPI_Comm_dup(MPI_COMM_WORLD, &originals[i]);
    MPI_Comm_idup(originals[rank], &copies[rank], &requests[0]);
    MPI_Comm_idup(originals[other], &copies[other], &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Barrier(copies[0]);
    MPI_Bcast(&value, 1, MPI_INT, 0, copies[1]);
    for (int i = 0; i < 2; i++) {
        MPI_Comm_free(&copies[i]);
        MPI_Comm_free(&originals[i]);
    }
}

int main(int argc, char **argv)
{
    const char *mode = argv[1];
    MPI_Comm made;
    int level;
    if (!strcmp(mode, "early")) MPI_Comm_size(MPI_COMM_WORLD, &value);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    other = 1 - rank;
    if (!strcmp(mode, "safe")) exchange_safely();
    if (!strcmp(mode, "copies")) copy_in_different_orders();
    if (!strcmp(mode, "struct")) send_a_struct_as_ints();
    if (!strcmp(mode, "threads")) block_two_threads();
    if (!strcmp(mode, "refused") && rank == 1) MPI_Cart_sub(MPI_COMM_WORLD, values, &made);
    if (!strcmp(mode, "alone") && rank == 1) MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (!strcmp(mode, "unread") && rank == 1) MPI_Send(&rank, 1, MPI_INT, 0, 5, MPI_COMM_WORLD);
    if (!strcmp(mode, "unfinalized") && rank == 1) return 0;
    MPI_Finalize();
    if (!strcmp(mode, "late") && rank == 1) MPI_Barrier(MPI_COMM_WORLD);
    return 0;
}
