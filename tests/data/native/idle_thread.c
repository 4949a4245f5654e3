/* Each rank waits for a message that only its own second thread could send. That thread ends once there is a file
   named go, and sends nothing. */
#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

static void *idle(void *unused)
{
    while (access("go", F_OK)) usleep(10000);
    return unused;
}

int main(int argc, char **argv)
{
    int provided, rank, value;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    pthread_create(&thread, NULL, idle, NULL);
    MPI_Recv(&value, 1, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
