#!/bin/bash
# A sweep on a cluster: sbatch examples/sweep.slurm
# One task distributes the points and each of the others runs one at a time. At the time limit, the table holds the
# completed points. Submit the job again, and --resume reuses them.
#SBATCH --job-name=merlinpy-sweep
#SBATCH --ntasks=65
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00

srun merlinpy sweep graphs/slimfly-50.graphml --routing source,valiant,ugal --load 0.1..0.9:0.1 --seeds 5 \
    --resume --csv slimfly.csv --report slimfly.html
