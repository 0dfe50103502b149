/* The deprecated place of OpenSHMEM's header. */
#include <shmem.h>
