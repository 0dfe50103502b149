"""Start with `weft run -n 4 -- python all_reduce.py`, or with mpirun, srun or torchrun."""

import numpy

import weft

team = weft.Team.from_environment("cpu")
values = numpy.full(1_000_000, team.rank + 1, dtype=numpy.float32)
team.all_reduce(values)
print(f"rank {team.rank}: the sum is {values[0]:g}")
