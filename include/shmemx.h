/* OpenSHMEM asks for this header, which would declare extensions. Weft has none. */
#include <shmem.h>
